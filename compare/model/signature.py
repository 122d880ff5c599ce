"""What a model takes, and how the size flags turn that into the shapes of one case."""

import ast
import operator
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from compare.errors import InputError, unknown

Dimension = int | str | None  # a size, a symbol or a formula of symbols, or unnamed
Shapes = dict[str, list[int]]

_BATCH = re.compile(r"batch", re.I)
_BATCH_WHEN_LEADING = re.compile(r"n|b|bs|bsz|nb|(n|num)_?(samples|images|examples)", re.I)
# What exporters write where the author named nothing.
_MADE_UP = re.compile(r"unk_*\d*|[su]\d+|dim_?\d*|dynamic.*|.*_dynamic_axes_\d+|.*_dim_?0|p2o\..*", re.I)
_LENGTH = re.compile(r"seq|len|time|token|frame|step|height|width|^[thwls]$", re.I)
_SEQUENCE = re.compile(r"(max_)?seq(uence)?(_?(len|length|size))?", re.I)
_ARITHMETIC = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.FloorDiv: operator.floordiv,
}  # fmt: skip


@dataclass(frozen=True)
class Parameter:
    """One input of a model."""

    name: str
    dtype: str  # numpy's name
    shape: list[Dimension] | None  # None: not even its rank is declared


@dataclass(frozen=True)
class Sizes:
    batch: int | None  # None for a model without a batch dimension
    seq: int | None
    shapes: Shapes
    other_dims: dict[
        str, int
    ]  # those of --dim that are neither, so that one problem has one name by any flags


@dataclass(frozen=True)
class Signature:
    model: str
    parameters: Sequence[Parameter]
    defaults: Mapping[str, int] = field(default_factory=dict)  # symbol -> its size when no flag gives one

    @property
    def names(self) -> list[str]:
        return [parameter.name for parameter in self.parameters]

    def resolve(
        self, batch: int | None, seq: int | None, dims: Mapping[str, int], shapes: Mapping[str, list[int]]
    ) -> Sizes:
        """`shapes` are whole inputs' shapes, from --shape or --inputs."""
        bound = self._bind_flags(seq, dims)
        for name, shape in shapes.items():
            self._bind_shape(name, shape, bound)
        axes = self._batch_axes(asked=batch is not None)
        batch = self._settle_batch(batch, axes, bound, shapes)
        symbols = [symbol for p, axis in axes if isinstance(symbol := _declared(p)[axis], str)]
        bound = {**self.defaults, **dict.fromkeys(symbols, batch or 0), **bound}
        unnamed = {(p.name, axis) for p, axis in axes if _declared(p)[axis] is None}
        found = {
            parameter.name: [
                batch if (parameter.name, axis) in unnamed else _size(dimension, bound)
                for axis, dimension in enumerate(parameter.shape)
            ]
            for parameter in self.parameters
            if parameter.shape is not None
        }
        found |= {name: list(shape) for name, shape in shapes.items()}
        self._refuse_unknown(found, bound)
        lengths = self.lengths
        seq = bound[lengths[0]] if lengths else None
        shown = dict.fromkeys(symbols, batch) | dict.fromkeys(lengths, seq)
        others = {name: size for name, size in sorted(dims.items()) if shown.get(name) != size}
        return Sizes(batch, seq, {name: [size or 0 for size in found[name]] for name in self.names}, others)

    def sample_axes(self, asked: bool) -> dict[str, int]:
        """Along which a data set's samples lie: the free batch axes, or else a fixed size that leads every input."""
        if axes := self._batch_axes(asked):
            return {parameter.name: axis for parameter, axis in axes}
        leading = {p.name: p.shape[0] for p in self.parameters if p.shape}
        is_fixed = len(set(leading.values())) == 1 and all(isinstance(size, int) for size in leading.values())
        return dict.fromkeys(leading, 0) if is_fixed else {}

    def require_ranks(self, shapes: Shapes) -> None:
        for parameter in self.parameters:
            if parameter.shape is not None and len(parameter.shape) != len(shapes[parameter.name]):
                self._bind_shape(parameter.name, shapes[parameter.name], {})

    def batch_dimension(self, name: str, axis: int) -> Dimension:
        return _declared(self.parameters[self.names.index(name)])[axis]

    @property
    def lengths(self) -> list[str]:
        """The dimensions that --seq sets."""
        return [symbol for symbol in self._symbols() if _SEQUENCE.fullmatch(symbol)]

    def _symbols(self) -> list[str]:
        dimensions = (dimension for parameter in self.parameters for dimension in _declared(parameter))
        return list(dict.fromkeys(dimension for dimension in dimensions if isinstance(dimension, str)))

    def _bind_flags(self, seq: int | None, dims: Mapping[str, int]) -> dict[str, int]:
        symbols = self._symbols()
        known = list(dict.fromkeys([*symbols, *(part for symbol in symbols for part in _parts(symbol))]))
        for name in dims:
            if name not in known:
                raise unknown("dimension", name, known)
        bound = dict(dims)
        if seq is not None:
            if not self.lengths:
                raise InputError(
                    f"--seq does not apply: {self.model} has no free dimension named like a sequence length. "
                    f"Its inputs are {self._listing()}. Use --dim or --shape."
                )
            for symbol in self.lengths:
                if bound.setdefault(symbol, seq) != seq:
                    raise InputError(f"--seq {seq} and --dim {symbol}={bound[symbol]} disagree. Keep one.")
        return bound

    def _bind_shape(self, name: str, shape: list[int], bound: dict[str, int]) -> None:
        if name not in self.names:
            raise unknown("input", name, self.names)
        parameter = self.parameters[self.names.index(name)]
        if not fits(parameter, shape):
            raise InputError(
                f"{self.model} takes {_shown(parameter)}, which {shape_text(shape)} does not fit. "
                "Give a shape that does, or export the model again."
            )
        for dimension, size in zip(_declared(parameter), shape, strict=False):
            if isinstance(dimension, str) and bound.setdefault(dimension, size) != size:
                raise InputError(
                    f"the dimension {dimension!r} is {size} in the input {name!r}, but {bound[dimension]} "
                    "by another flag or input. Make them agree."
                )

    def _batch_axes(self, asked: bool) -> list[tuple[Parameter, int]]:
        """Named like a batch, on any axis; or else leading, and either anonymous or shared with the first input."""
        named = [
            (parameter, axis)
            for parameter in self.parameters
            for axis, dimension in enumerate(_declared(parameter))
            if isinstance(dimension, str) and _BATCH.search(dimension) and not _parts(dimension)
        ]
        if named:
            return named
        leading = [(p, p.shape[0]) for p in self.parameters if p.shape]
        chosen: set[Dimension] = {
            dimension
            for _, dimension in leading
            if isinstance(dimension, str) and _BATCH_WHEN_LEADING.fullmatch(dimension)
        } or {d for _, d in leading if d is None or (isinstance(d, str) and _MADE_UP.fullmatch(d))}
        if not chosen and asked and leading:
            first = leading[0][1]
            chosen = {first} if isinstance(first, str) and not _LENGTH.search(first) else set()
        return [(parameter, 0) for parameter, dimension in leading if dimension in chosen]

    def _settle_batch(
        self,
        asked: int | None,
        axes: list[tuple[Parameter, int]],
        bound: Mapping[str, int],
        shapes: Mapping[str, list[int]],
    ) -> int | None:
        if not axes:
            # Only a size that leads every input can be called a batch.
            leading = {
                (shapes.get(p.name) or _declared(p))[0]
                for p in self.parameters
                if shapes.get(p.name) or p.shape
            }
            fixed = leading.pop() if len(leading) == 1 else None
            if asked is not None and asked != fixed:
                raise InputError(
                    f"--batch {asked} does not apply: {self.model} has no free batch dimension. Its inputs are "
                    f"{self._listing()}. Leave --batch out, use --dim, or export the model with a free batch size."
                )
            return fixed if isinstance(fixed, int) else None
        symbols = [str(_declared(parameter)[axis]) for parameter, axis in axes]
        given = [shapes[p.name][axis] for p, axis in axes if p.name in shapes]
        given += [bound[symbol] for symbol in symbols if symbol in bound]
        if 0 in given:
            raise InputError("a batch of 0 leaves nothing to time. Give a size of 1 or more.")
        if asked is not None and given and asked not in given:
            raise InputError(
                f"--batch {asked} disagrees with the batch size of {given[0]} from --dim, --shape or --inputs. "
                "Keep one."
            )
        return asked or (given[0] if given else self.defaults.get(symbols[0], 1))

    def _refuse_unknown(self, found: Mapping[str, Sequence[int | None]], bound: Mapping[str, int]) -> None:
        flags: dict[str, str] = {}  # flag -> what it would settle
        for parameter in self.parameters:
            name, sizes = parameter.name, found.get(parameter.name)
            if sizes is None:
                flags[f"--shape {shlex.quote(name + '=AxB')}"] = f"the shape of {name!r}"
                continue
            missing = [(axis, _declared(parameter)[axis]) for axis, size in enumerate(sizes) if size is None]
            unnamed = [str(axis) for axis, dimension in missing if dimension is None]
            if unnamed:
                example = "x".join("N" if size is None else str(size) for size in sizes)
                flags[f"--shape {shlex.quote(f'{name}={example}')}"] = (
                    f"axis {', '.join(unnamed)} of {name!r}"
                )
                continue
            for _, dimension in missing:
                for symbol in [part for part in _parts(str(dimension)) if part not in bound] or [
                    str(dimension)
                ]:
                    flags.setdefault(f"--dim {shlex.quote(symbol + '=N')}", f"the dimension {symbol!r}")
        if flags:
            raise InputError(
                f"{self.model} leaves open {' and '.join(flags.values())}. Add {' '.join(flags)}"
            )

    def _listing(self) -> str:
        return ", ".join(map(_shown, self.parameters)) or "none"


def fits(parameter: Parameter, shape: Sequence[int]) -> bool:
    declared = parameter.shape
    if declared is None:
        return True
    pairs = zip(declared, shape, strict=False)
    return len(declared) == len(shape) and all(d == size for d, size in pairs if isinstance(d, int))


def shape_text(shape: Sequence[Dimension]) -> str:
    return "x".join("?" if size is None else str(size) for size in shape) or "scalar"


def _shown(parameter: Parameter) -> str:
    shape = parameter.shape
    sizes = "..." if shape is None else ", ".join("?" if size is None else str(size) for size in shape)
    return f"{parameter.name}[{sizes}]"


def _declared(parameter: Parameter) -> list[Dimension]:
    return parameter.shape or []


def _size(dimension: Dimension, bound: Mapping[str, int]) -> int | None:
    if not isinstance(dimension, str):
        return dimension
    if dimension in bound:
        return bound[dimension]
    formula = _formula(dimension)
    try:
        return None if formula is None else max(_evaluate(formula, bound), 0)
    except (KeyError, ZeroDivisionError):
        return None


def _formula(symbol: str) -> ast.expr | None:
    """Exporters name a dimension that follows from others by its formula: "past_length + 1"."""
    try:
        tree = ast.parse(symbol, mode="eval").body
    except (SyntaxError, ValueError, RecursionError):
        return None
    plain = all(
        isinstance(node, (ast.BinOp, ast.Name, ast.Load, *_ARITHMETIC))
        or (isinstance(node, ast.Constant) and isinstance(node.value, int))
        for node in ast.walk(tree)
    )
    hyphenated = re.fullmatch(r"[A-Za-z_]+(-[A-Za-z_]+)+", symbol)  # "batch-size" is a name
    return tree if plain and isinstance(tree, ast.BinOp) and not hyphenated else None


def _parts(symbol: str) -> list[str]:
    formula = _formula(symbol)
    return [node.id for node in ast.walk(formula) if isinstance(node, ast.Name)] if formula else []


def _evaluate(node: ast.expr, bound: Mapping[str, int]) -> int:
    if isinstance(node, ast.BinOp):
        return _ARITHMETIC[type(node.op)](_evaluate(node.left, bound), _evaluate(node.right, bound))
    return bound[node.id] if isinstance(node, ast.Name) else ast.literal_eval(node)
