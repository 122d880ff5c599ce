import pytest

from compare.errors import InputError
from compare.model.signature import Parameter, Signature


def resolve(declared, batch=None, seq=None, dims=None, shapes=None):
    parameters = [Parameter(name, "float32", shape) for name, shape in declared.items()]
    return Signature("m.onnx", parameters).resolve(batch, seq, dims or {}, shapes or {})


@pytest.mark.parametrize(
    "name", ["batch", "batch_size", "Batch-size", "N", None, "unk__12", "s77", "x_dynamic_axes_1"]
)
def test_a_leading_dimension_is_the_batch_and_defaults_to_one(name):
    assert resolve({"x": [name, 3]}).shapes == {"x": [1, 3]}
    assert resolve({"x": [name, 3]}, batch=4).shapes == {"x": [4, 3]}


@pytest.mark.parametrize(
    ("declared", "flags", "batch", "shapes"),
    [
        ({"x": ["time", "batch", 2]}, {"batch": 4, "dims": {"time": 7}}, 4, [[7, 4, 2]]),
        ({"x": ["unk__1", 2], "y": ["unk__2"], "k": []}, {"batch": 3}, 3, [[3, 2], [3], []]),
        ({"x": ["rows", 2]}, {"batch": 3}, 3, [[3, 2]]),
        ({"x": ["b", "sequence_length"]}, {"seq": 9, "dims": {"b": 5}}, 5, [[5, 9]]),
        ({"x": [None, None], "y": [None, 4]}, {"shapes": {"x": [6, 2]}}, 6, [[6, 2], [6, 4]]),
        ({"x": ["batch", "n"], "y": ["batch", "n"]}, {"shapes": {"x": [6, 2]}}, 6, [[6, 2], [6, 2]]),
        ({"kv": [1, "past"], "mask": [1, "past + 1"]}, {"dims": {"past": 0}}, 1, [[1, 0], [1, 1]]),
        ({"x": [8, 3]}, {"batch": 8}, 8, [[8, 3]]),
        ({"a": [8, 3], "b": [3, 5]}, {}, None, [[8, 3], [3, 5]]),
        ({"x": None}, {"shapes": {"x": [2, 3]}}, 2, [[2, 3]]),
        ({}, {}, None, []),
    ],
)
def test_flags_settle_the_shapes(declared, flags, batch, shapes):
    sizes = resolve(declared, **flags)
    assert (sizes.batch, list(sizes.shapes.values())) == (batch, shapes)


@pytest.mark.parametrize(
    ("declared", "flags", "message"),
    [
        (
            {"x": ["batch", "h", "w w"]},
            {"batch": 2},
            "'h' and the dimension 'w w'. Add --dim h=N --dim 'w w=N'",
        ),
        ({"x": [None, 3, None]}, {"batch": 2}, "axis 2 of 'x'. Add --shape x=2x3xN"),
        ({"x": ["seq", 8]}, {}, "Add --dim seq=N"),
        ({"x": ["seq", 8]}, {"batch": 2}, "no free batch dimension"),
        ({"x": ["batch", 2], "boxes": [None, 4]}, {"batch": 2}, "--shape boxes=Nx4"),
        ({"x": None}, {}, "the shape of 'x'"),
        ({"x": [1, 3]}, {"batch": 2}, "Its inputs are x[1, 3]"),
        ({"x": ["batch", "width"]}, {"dims": {"widht": 2}}, "Did you mean 'width'"),
        ({"image": [1, 3]}, {"shapes": {"imgae": [1, 3]}}, "Did you mean 'image'"),
        ({"x": ["batch", 3]}, {"shapes": {"x": [1, 4]}}, "1x4 does not fit"),
        ({"x": ["batch", 3]}, {"shapes": {"x": [3]}}, "3 does not fit"),
        ({"x": ["batch", 3]}, {"batch": 2, "shapes": {"x": [4, 3]}}, "disagrees"),
        ({"x": ["batch", 3]}, {"batch": 2, "dims": {"batch": 4}}, "disagrees"),
        ({"x": [1, "n"], "y": [1, "n"]}, {"shapes": {"x": [1, 2], "y": [1, 3]}}, "Make them agree"),
        ({"x": ["batch", 3]}, {"seq": 8}, "--seq does not apply"),
    ],
)
def test_what_is_open_or_contradictory_is_named(declared, flags, message):
    with pytest.raises(InputError) as raised:
        resolve(declared, **flags)
    assert message in str(raised.value)
