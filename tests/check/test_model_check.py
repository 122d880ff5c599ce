"""The model check on arrays: a runner that hands back what the test dictates, under the engine's own decision."""

import numpy as np
import pytest

from compare.measure.side import Side
from compare.measure.spec import parse_spec
from compare.model.output_pairs import pair_outputs
from compare.model.workload import ERROR_FLOORS
from compare.worker.model_check import OutputCheck, Tally, WrongOutput

RNG = np.random.default_rng(0)
SOUND_NOISE = {"fp32": 1e-6, "fp16": 2e-3, "bf16": 0.015, "int8": 0.012}


def normal(*shape):
    return RNG.standard_normal(shape).astype(np.float32)


def noisy(values, share):
    return values * (1 + share * normal(*values.shape))


def softmax(logits):
    exponents = np.exp(logits - logits.max(-1, keepdims=True))
    return exponents / exponents.sum(-1, keepdims=True)


def checked(output, reference, name="y", rows=None, **inputs):
    tally = Tally(pair_outputs([name], [name]))
    check = OutputCheck(name="timed", inputs="", reference="", rows=rows, first_row=0, samples=len(output))
    tally.add(check, inputs or {"x": output}, [output], [reference if rows is None else reference[rows]])
    return tally.result()


def fault(output, reference, precision, **how):
    try:
        check = checked(output, reference, **how)
    except WrongOutput as error:
        return str(error)
    return Side(parse_spec("any", (), {}), precision).record_check(check, ERROR_FLOORS[precision])


@pytest.mark.parametrize("precision", ERROR_FLOORS)
@pytest.mark.parametrize("huge", [-1e9, -1e4, -3e38, 1e6, -np.inf, 300])
@pytest.mark.parametrize("shape", [(1, 10), (8, 1000), (2, 16, 50)])
def test_a_huge_value_hides_nothing(precision, huge, shape):
    reference, unrelated = normal(*shape), normal(*shape)
    sound = noisy(reference, SOUND_NOISE[precision])
    reference[..., 3] = unrelated[..., 3] = sound[..., 3] = huge
    assert fault(unrelated, reference, precision) and not fault(sound, reference, precision)


def test_masks_may_be_most_of_an_output_and_are_no_part_of_its_error():
    reference = normal(4, 100)
    output = 1.01 * reference
    reference[:, 10:], output[:, 10:] = -1e9, -65504
    assert checked(output, reference).rel_error == pytest.approx(0.01, rel=1e-3)
    output[2, 50] = 0
    assert fault(output, reference, "int8")


@pytest.mark.parametrize("precision", ERROR_FLOORS)
@pytest.mark.parametrize(("large", "small"), [(16, 0), (1, 0), (16, 3), (1, 3)])
def test_large_negative_data_is_no_mask(precision, large, small):
    reference = np.concatenate([-2e5 + 2e4 * normal(large, 1), normal(small, 1)])
    is_large = reference < -9000
    assert fault(np.where(is_large, np.float32(-9001), reference), reference, precision)
    assert fault(np.where(is_large, 1000 * reference, reference), reference, precision)
    assert not fault(noisy(reference, SOUND_NOISE[precision]), reference, precision)


def test_data_near_a_masks_level_is_held_to_the_limit():
    reference = np.append(-2e4 + 100 * normal(64), np.float32(0))
    assert fault(reference * np.float32(1.008), reference, "fp32")


def test_floats_too_large_to_have_fractions_are_amounts():
    reference = 1.2e7 + 1e6 * normal(16, 1)
    assert not fault(reference + 1, reference, "fp32")


def test_fp32_must_resolve_a_faint_signal():
    signal = normal(8, 100)
    assert fault(1e4 - signal, 1e4 + signal, "fp32")


def test_one_lost_mask_leaves_the_other_vectors_their_cosine():
    reference = normal(8, 100)
    reference[:, 5] = np.finfo(np.float32).min
    output = reference.copy()
    output[0, 5] = 0
    assert checked(output, reference).cosine == pytest.approx(7 / 8)


@pytest.mark.parametrize("precision", ERROR_FLOORS)
@pytest.mark.parametrize(
    ("shape", "axis"), [((1, 84, 400), 1), ((2, 100, 84), 2), ((50, 5), 1), ((1, 84), 1), ((1, 30, 137), 2)]
)
def test_scores_are_judged_beside_boxes_in_pixels(precision, shape, axis):
    boxes = (slice(None),) * axis + (slice(136 if 137 in shape else 4),)
    reference, wrong = (RNG.uniform(0, 1, shape).astype(np.float32) ** 4 for _ in range(2))
    reference[boxes] = wrong[boxes] = RNG.uniform(20, 640, reference[boxes].shape)
    assert fault(wrong, reference, precision)
    assert not fault(noisy(reference, SOUND_NOISE[precision]), reference, precision)


@pytest.mark.parametrize("shape", [(64, 2), (8, 10), (64, 1000), (16, 8, 64)])
def test_int8_excuses_noise_but_no_fault(shape):
    reference = normal(*shape) + np.sign(normal(*shape))
    for share in (0.012, 0.2):
        sound = reference + share * normal(*shape)
        assert not fault(sound, reference, "int8")
        assert "scaled" in fault(0.6 * sound, reference, "int8")
        sound[5] = 0
        assert "row 5" in fault(sound, reference, "int8")


@pytest.mark.parametrize("spread", [0.03, 0.1, 0.3, 1, 5])
def test_a_softmax_whose_ranking_is_reversed(spread):
    logits = spread * normal(8, 10)
    assert fault(softmax(-logits), softmax(logits), "int8")
    assert fault(0.6 * softmax(logits)[:1], softmax(logits)[:1], "int8")
    assert not fault(softmax(logits + 0.012 * normal(8, 10)), softmax(logits), "int8")


@pytest.mark.parametrize("rows", [8, 16])
def test_the_few_unsaturated_columns_behind_a_tanh_are_no_fault(rows):
    """As BERT's pooler in int8. Without such a tail, a column that is as far off is one."""
    rng = np.random.default_rng(0)
    for _ in range(20):
        before = 6 * rng.standard_normal(768, np.float32) + 0.5 * rng.standard_normal((rows, 768), np.float32)
        reference = np.tanh(before)
        sound = np.tanh(before + 0.7 * rng.standard_normal(before.shape, np.float32))
        assert not fault(sound, reference, "int8")
    for dead in (1, 150):
        spoiled = noisy(reference, 0.012)
        spoiled[:, abs(reference).mean(0).argsort()[-dead:]] = 0
        assert "of axis 1" in fault(spoiled, reference, "int8")


def test_flipped_labels_lower_the_agreement_and_are_not_wrong_in_int8():
    logits = 6 * np.eye(10, dtype=np.float32)[RNG.integers(0, 10, 64)] + normal(64, 10)
    flipped = logits.copy()
    flipped[:4] = np.roll(logits[:4], 1, axis=1)
    assert checked(softmax(flipped), softmax(logits)).agreement_pct == 93.75
    assert not fault(softmax(flipped), softmax(logits), "int8")
    assert fault(softmax(flipped), softmax(logits), "fp16")
    assert checked(flipped, logits, "sentence_embedding").agreement_pct is None


@pytest.mark.parametrize("precision", ERROR_FLOORS)
@pytest.mark.parametrize(
    ("dtype", "end"), [("int64", 30000), ("int32", 5), ("float32", 30000), ("uint8", 20)]
)
def test_labels_are_right_or_not_however_near(precision, dtype, end):
    ids = RNG.integers(0, end, (4, 32)).astype(dtype)
    assert fault(ids + 1, ids, precision) and not fault(ids.copy(), ids, precision)
    assert checked(ids + 1, ids).agreement_pct == 0


def test_labels_in_8_bits_are_known_by_their_name_and_pixels_are_amounts():
    values = RNG.integers(0, 150, (4, 16, 16)).astype(np.uint8)
    assert checked(values ^ 1, values, "labels").agreement_pct == 0
    assert not fault(values ^ 1, values, "fp16", name="image")


@pytest.mark.parametrize("shape", [(32,), (32, 1)])
@pytest.mark.parametrize(
    ("precision", "offset", "spread"), [("fp32", 48.85, 0.01), ("fp16", 290, 3), ("int8", 0.5, 0.02)]
)
def test_one_value_a_sample_on_an_offset(shape, precision, offset, spread):
    signal = spread * normal(*shape)
    for wrong in (-signal, 0 * signal):
        assert fault(offset + wrong, offset + signal, precision)
    assert not fault(noisy(offset + signal, 2 * SOUND_NOISE[precision]), offset + signal, precision)


def test_a_binary_classifier_agrees_by_its_side_of_the_threshold():
    logits = np.float32([[-3], [-1], [0.2], [4]])
    assert checked(logits - 0.5, logits, "logits").agreement_pct == 75
    assert checked(1 / (1 + np.exp(0.5 - logits)), 1 / (1 + np.exp(-logits)), "probs").agreement_pct == 75
    assert checked(logits, logits, "price").agreement_pct is None


def test_a_reference_without_a_finite_value_checks_nothing():
    lost = np.full((4, 8), np.nan, np.float32)
    assert checked(lost, lost).checked == "unchecked"


def test_another_file_that_nothing_compared_may_be_other_work():
    lost = np.full((4, 8), np.nan, np.float32)
    for text, is_doubted in (("ort", False), (f"ort,model={__file__}", True)):
        side = Side(parse_spec(text, (), {}), "fp32")
        side.record_check(checked(lost, lost), 1e-3)
        assert bool(side.measurement.variations) is is_doubted


def test_a_mask_that_is_mostly_background_must_find_its_object():
    mask = np.zeros((1, 100, 100), bool)
    mask[0, :10, :10] = True
    assert fault(np.zeros_like(mask), mask, "int8")


def test_types_and_non_finite_values_go_by_kind():
    ids, scores = np.arange(8).reshape(2, 4), np.float32([[1, -np.inf, 2.5]])
    assert "float32, not int64" in fault(ids.astype(np.float32), ids, "int8")
    assert not fault(ids.astype(np.int32), ids, "fp32") and not fault(
        scores.astype(np.float16), scores, "fp16"
    )
    for value in (np.nan, np.inf, -1e30):
        assert "where -inf belongs" in fault(np.float32([[1, value, 2.5]]), scores, "int8")


def test_padding_is_left_out_of_the_error():
    reference, mask = normal(4, 16, 32), np.arange(16) < np.array([3, 5, 9, 16])[:, None]
    output = np.where(mask[..., None], 1.01 * reference, normal(4, 16, 32))
    check = checked(output, reference, "last_hidden_state", attention_mask=mask.astype(np.int64))
    assert (check.rel_error, check.cosine) == pytest.approx((0.01, 1), rel=1e-3)
    assert fault(output, reference, "int8")
    # Features that happen to be as many as the tokens.
    pooled = np.where(mask, reference[..., 0], 0)
    assert fault(pooled, reference[..., 0], "fp16", attention_mask=mask)


def test_the_worst_row_is_named_and_rows_without_a_reference_must_be_alive():
    reference = normal(8, 64)
    output = reference.copy()
    output[7] *= 1.001
    assert checked(output, reference, rows=[0, 7]).worst == "output 'y', row 7"
    output[4] = 0
    assert "all zeros in row 4" in fault(output, reference, "int8", rows=[0, 7])


@pytest.mark.parametrize(
    ("ours", "wanted", "positions"),
    [
        ("ba", "", [1, 0]),
        ("bc", "", [1, 0]),  # "b" binds, so one that holds the values of "a" is wrong
        ("xy", "", [0, 1]),
        ("a", "", [0, None]),
        ("x", "", [None, None]),
        ("xa", "a", [1]),
        ("x", "b", [0]),
        ("abc", "", [0, 1]),
    ],
)
def test_outputs_are_paired_by_name(ours, wanted, positions):
    assert [pair["position"] for pair in pair_outputs(list("ab"), list(ours), list(wanted))] == positions
