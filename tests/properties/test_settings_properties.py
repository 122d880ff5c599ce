"""Suites, model entries, a hub model's config.json and dispatch rules."""

import json
from contextlib import suppress

from hypothesis import given
from hypothesis import strategies as st
from properties.edits import damaged, editors, seeded

from compare.cli.main import cli
from compare.errors import InputError
from compare.files.shipped import data_folder
from compare.history.nightly.suite import load_suite
from compare.model.catalogue import CatalogueEntry, read_entry
from compare.model.hub_model import open_hub_model
from compare.model.problem import ModelOptions
from compare.model.transformers_model import TransformersModel
from compare.store.rule_file import load_rule
from compare.triton_kernels.gemm_rule import FEATURES, Split, conditions, tree_json

sizes = st.integers(1, 10**6)
texts = st.text("abcXYZ09 éß,;\"'#\\=", min_size=1, max_size=12)
MODELS = data_folder("models")


def quoted(value):
    return json.dumps(value, ensure_ascii=False)


@seeded(40)
@given(
    name=texts,
    entries=st.lists(st.tuples(texts, st.lists(sizes, min_size=1)), min_size=1, max_size=3),
    editor=editors,
)
def test_a_suite_comes_back(save, name, entries, editor):
    text = f"# Nightly\nname = {quoted(name)}\n[defaults]\nfp16 = true\n"
    text += "".join(f'[[entry]]\nname = {quoted(title)}\ncommand = "gemm"\nm = {m}\n' for title, m in entries)
    suite = load_suite(str(save(editor.saved(text))), cli)
    assert suite.name == name
    assert [(entry.name, entry.arguments) for entry in suite.entries] == [
        (title, ("gemm", "--fp16", *(f"--m={size}" for size in m))) for title, m in entries
    ]


@seeded(200)
@given(content=damaged(*(path.read_text() for path in sorted(MODELS.glob("suites/*.toml")))))
def test_a_damaged_suite_gives_commands_that_can_start_or_a_message(save, content):
    with suppress(InputError):
        for entry in load_suite(str(save(content)), cli).entries:
            assert entry.arguments and b"\0" not in " ".join(entry.arguments).encode()


@seeded(40)
@given(description=texts, seq=sizes, vocabulary=sizes, editor=editors)
def test_a_model_entry_comes_back(save, description, seq, vocabulary, editor):
    text = (
        f'description = {quoted(description)}\nmodel_type = "bert"\ninputs = [\n  "input_ids",\n]\nseq = {seq}\n'
        f"[config]\nvocab_size = {vocabulary}\n"
    )
    assert read_entry(save(editor.saved(text), "mine.toml")) == CatalogueEntry(
        "mine", description, "bert", ["input_ids"], [], seq, {"vocab_size": vocabulary}
    )


def assert_can_be_planned(model):
    shapes = model.resolve(2).shapes
    assert all(type(size) is int and size > 0 for shape in shapes.values() for size in shape)
    assert abs(model.least_bytes(shapes)[1]) < 1e200
    assert all(isinstance(name, str) for name in model.output_names)


@seeded(200)
@given(content=damaged(*(path.read_text() for path in sorted(MODELS.glob("*.toml")))))
def test_a_damaged_model_entry_gives_real_sizes_or_a_message(save, content):
    with suppress(InputError):
        assert_can_be_planned(TransformersModel(read_entry(save(content)), ModelOptions(random_weights=True)))


CONFIGS = (
    {
        "model_type": "bert",
        "architectures": ["BertModel"],
        "vocab_size": 512,
        "type_vocab_size": 2,
        "hidden_size": 64,
    },
    {"model_type": "vit", "image_size": [32, 48], "num_channels": 3, "hidden_size": 64},
)


@seeded(150)
@given(content=damaged(*map(json.dumps, CONFIGS)))
def test_a_damaged_config_gives_real_sizes_or_a_message(save, content):
    folder = save(content, "config.json").parent  # a folder, so the hub is never asked
    with suppress(InputError):
        assert_can_be_planned(open_hub_model(f"hf:{folder}", ModelOptions(random_weights=True)))


trees = st.recursive(
    st.booleans(),
    lambda inner: st.builds(Split, st.sampled_from(FEATURES), sizes | st.floats(1, 1e15), inner, inner),
    max_leaves=6,
)


def rule_text(by_precision):
    precisions = {name: {"tree": tree_json(tree)} for name, tree in by_precision.items()}
    sides = {"baseline": "torch", "candidate": "triton", "specs": ["torch", "triton"]}
    return json.dumps({"format": 1, **sides, "device": "A GPU", "precisions": precisions}, indent=1)


@seeded(40)
@given(by_precision=st.dictionaries(st.sampled_from(["fp16", "int8"]), trees, min_size=1), editor=editors)
def test_a_rule_comes_back(save, by_precision, editor):
    assert load_rule(save(editor.saved(rule_text(by_precision)))).trees == by_precision


@seeded(150)
@given(content=damaged(rule_text({"fp16": Split("k", 130, True, Split("flops", 1e9, False, True))})))
def test_a_damaged_rule_decides_or_gives_a_message(save, content):
    with suppress(InputError):
        rule = load_rule(save(content))
        for precision, tree in rule.trees.items():
            assert conditions(tree) or not rule.prefers_candidate(precision, 1, 64, 64, 64)
