"""Names that mypy cannot follow, because they are text. The source is read, so that no runtime is imported."""

import ast
import importlib
import re
from functools import cache

import pytest

from compare.files.shipped import PACKAGE
from compare.measure.backend import Backend

ENTRY = re.compile(r"(compare(?:\.\w+)+):(\w+)")
BACK_ENDS = {"aiter", "ck", "migraphx", "openvino", "ort", "torch", "triton", "tuned"}


@cache
def modules():
    return {
        ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts): ast.parse(path.read_bytes())
        for path in PACKAGE.rglob("*.py")
    }


def faults_of(find):
    return [f"{name}: {fault}" for name, tree in modules().items() for fault in find(tree)]


def texts_in(node):
    return [n.value for n in ast.walk(node) if isinstance(n, ast.Constant) and isinstance(n.value, str)]


def last_word(node):
    return getattr(node, "attr", getattr(node, "id", ""))


def defined_in(module):
    body = modules()[module].body if module in modules() else []
    return {getattr(node, "name", None) for node in body} | {
        last_word(target)
        for node in body
        for target in getattr(node, "targets", [getattr(node, "target", None)])
    }


def broken_entries(tree):
    constants = {
        last_word(node.targets[0]): node.value.value
        for node in tree.body
        if isinstance(node, ast.Assign) and isinstance(node.value, ast.Constant)
    }

    def spelt(part):
        return (
            part.value if isinstance(part, ast.Constant) else str(constants.get(last_word(part.value), "{}"))
        )

    built = ["".join(map(spelt, node.values)) for node in ast.walk(tree) if isinstance(node, ast.JoinedStr)]
    for text in [*texts_in(tree), *built]:
        if (entry := ENTRY.fullmatch(text)) and entry[2] not in defined_in(entry[1]):
            yield text
    yield from (
        text for text in built if re.fullmatch(r"compare(\.\w+)+:\w*\{\}\w*", text)
    )  # nothing can check it


def broken_stand_ins(tree):
    seen_by_mypy = {
        alias.asname or alias.name: f"{line.module}.{alias.name}"
        for node in ast.walk(tree)
        if isinstance(node, ast.If) and last_word(node.test) == "TYPE_CHECKING"
        for line in node.body
        if isinstance(line, ast.ImportFrom)
        for alias in line.names
    }
    for node in ast.walk(tree):
        match node:
            case ast.Assign(targets=[name], value=ast.Call(func=ast.Name(id="WorkerModule"), args=[given])):
                if given.value not in modules() or seen_by_mypy.get(last_word(name)) != given.value:
                    yield given.value


def keys_read(tree, holders):
    """The literal keys in `holder[key]`, `holder.get(key)` and `key in holder`."""
    for node in ast.walk(tree):
        match node:
            case (
                ast.Subscript(value=holder, slice=ast.Constant(value=str(key)))
                | ast.Call(
                    func=ast.Attribute(value=holder, attr="get"), args=[ast.Constant(value=str(key)), *_]
                )
                | ast.Compare(
                    left=ast.Constant(value=str(key)), ops=[ast.In() | ast.NotIn()], comparators=[holder]
                )
            ) if re.fullmatch(holders, ast.unparse(holder)):
                yield key


def options_read(tree):
    has_alias = any(
        isinstance(node, ast.Assign)
        and "spec.options" in ast.unparse(node.value)
        and "options" in ast.unparse(node.targets[0])
        for node in ast.walk(tree)
    )
    yield from keys_read(tree, r"(.*spec|other)\.options" + "|options" * has_alias)
    for node in ast.walk(tree):
        if isinstance(node, ast.Call) and last_word(node.func) == "prefixed":
            yield from texts_in(node)


def heirs(kind):
    return [kind, *(heir for child in kind.__subclasses__() for heir in heirs(child))]


def unknown_options(tree, module):
    """A module without a back end of its own may read the keys of any."""
    ours = [kind for kind in heirs(Backend) if kind.__module__.startswith("compare.")]
    own = [heir for kind in ours if kind.__module__ == module for heir in heirs(kind) if heir in ours]
    known = {key for kind in own or ours for key in kind.keys}
    return [key for key in options_read(tree) if "".join(key.partition(".")[:2]) not in known]


@cache
def declared_fields():
    classes = (
        node for tree in modules().values() for node in ast.walk(tree) if isinstance(node, ast.ClassDef)
    )
    return {line.target.id for node in classes for line in node.body if isinstance(line, ast.AnnAssign)}


def unknown_fields(tree):
    """mypy lets `get` and `in` ask a TypedDict for any key."""
    return [
        key
        for key in keys_read(tree, r"self\.config|flags")
        if key.isidentifier() and key not in declared_fields()
    ]


def name_tests(tree):
    """Comparisons with the name of a back end."""
    for node in ast.walk(tree):
        match node:
            case ast.Compare(left=left, comparators=others):
                operands = [left, *others]
            case ast.MatchValue(value=value):
                operands = [value]
            case ast.Call(func=ast.Attribute(attr="startswith" | "endswith"), args=arguments):
                operands = arguments
            case _:
                continue
        literals = [
            each for each in operands if isinstance(each, ast.Constant | ast.Tuple | ast.Set | ast.List)
        ]
        if any(text.partition(":")[0] in BACK_ENDS for each in literals for text in texts_in(each)):
            yield ast.unparse(node)


def test_every_entry_names_something():
    assert faults_of(broken_entries) == []


def test_every_stand_in_is_the_module_that_mypy_sees():
    assert faults_of(broken_stand_ins) == []


def test_every_option_that_is_read_is_a_key_of_its_back_end():
    readers = {name: tree for name, tree in modules().items() if any(options_read(tree))}
    for name in [*readers, *filter(re.compile(r".*\.workload").fullmatch, modules())]:
        importlib.import_module(name)
    assert {name: keys for name, tree in readers.items() if (keys := unknown_options(tree, name))} == {}


@pytest.mark.parametrize(
    ("find", "source"),
    [
        (broken_entries, 'x = "compare.plugins:reslove"'),
        (broken_entries, 'x = "compare.plugin:resolve"'),
        (broken_entries, 'M = "compare.plugins"\nx = f"{M}:reslove"'),
        (broken_entries, 'x = f"compare.plugins:{name}"'),
        (broken_stand_ins, 'cache = WorkerModule("compare.cache")'),
        (
            broken_stand_ins,
            'if TYPE_CHECKING:\n from compare import cache\nelse:\n cache = WorkerModule("compare.errors")',
        ),
        (unknown_fields, 'self.config.get("thraeds")'),
        (unknown_fields, '"dryrun" in flags'),
        (name_tests, 'spec.name == "migraphx"'),
        (name_tests, 'label.startswith(("ort:", "x"))'),
    ],
)
def test_a_planted_typo_is_found(find, source):
    assert len(list(find(ast.parse(source)))) == 1


@pytest.mark.parametrize(
    "source", ['spec.options["thraeds"]', 'spec.options.get("max-k")', 'spec.prefixed("optoin.")']
)
def test_a_key_that_its_back_end_lacks_is_found(source):
    module = importlib.import_module("compare.backends.ort.backend").__name__
    assert len(unknown_options(ast.parse(source), module)) == 1


def test_every_key_of_a_config_is_declared():
    # The catalogue's `config` is that of transformers.
    assert [
        fault for fault in faults_of(unknown_fields) if not fault.startswith("compare.model.catalogue:")
    ] == []


def test_generic_code_tests_no_back_ends_name():
    # An op's own runners know their libraries. The last two write other programs' files,
    # whose columns are named after back ends.
    own = (
        "compare.backends.",
        "compare.ops.moe.worker.",
        "compare.render.legacy_files:",
        "compare.ops.topk.tables:",
    )
    assert [fault for fault in faults_of(name_tests) if not fault.startswith(own)] == []
