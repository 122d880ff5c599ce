"""How an op declares its problem. Workers use it too.

A problem is a frozen dataclass. Each field that is annotated with an axis becomes a flag, a column of shape files
and of results, and a part of the case's name.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from functools import cache
from typing import Any, ClassVar, Self, get_type_hints

from compare.records import Case, Cell

ITEM_BYTES = {"fp32": 4, "fp16": 2, "bf16": 2, "int8": 1, "uint8": 1, "fp8": 1, "int32": 4}
FLOATS = ("fp32", "fp16", "bf16")
IMPLIED = -1  # the default of a field that follows from the others


@dataclass(frozen=True)
class Axis:
    help: str = ""
    _: KW_ONLY
    flags: Sequence[str] = ()  # in place of the field's own name
    aliases: Sequence[str] = ()  # other names of its column in a shape file

    def word(self, name: str, value: Any, default: Any) -> str:
        """Its part of a case's name, which is empty for the usual value."""
        return "" if value == default else str(value)

    def cell(self, value: Any) -> Cell:
        return value

    def value(self, cell: Cell) -> Any:
        return str(cell)


@dataclass(frozen=True, kw_only=True)
class Size(Axis):
    """A whole number from 1. Its flag takes lists."""

    # The sizes with a grid span the default sweep, and their flags exclude --shapes. Other flags override a file.
    grid: Sequence[int] | None = None
    required: bool = True  # in a shape file
    label: str = ""  # in a case's name, in place of the field's

    def word(self, name: str, value: int, default: int) -> str:
        return f"{self.label or name}={value}"

    def value(self, cell: Cell) -> int:
        return int(str(cell))


@dataclass(frozen=True, kw_only=True)
class Number(Axis):
    """A whole number that is seldom changed. Its flag takes one value."""

    least: int = 0
    most: int = 2**31 - 1

    def word(self, name: str, value: int, default: int) -> str:
        return "" if value == default else f"{name}={value}"

    def value(self, cell: Cell) -> int:
        return int(str(cell))


@dataclass(frozen=True, kw_only=True)
class Choice(Axis):
    among: Sequence[str]
    synonyms: Mapping[str, str] = field(default_factory=dict)  # that its flag takes too


@dataclass(frozen=True, kw_only=True)
class Precision(Axis):
    """Of the field `precision`, which every problem has. Its flags are --fp16 and the like."""

    among: Sequence[str] = FLOATS
    on_gpu: str = "fp16"  # the default there; on a CPU it is fp32
    aliases: Sequence[str] = ("dtype",)

    def word(self, name: str, value: str, default: str) -> str:
        return value


@dataclass(frozen=True, kw_only=True)
class Switch(Axis):
    """True or false. `unusual` is the flag, and the word in a case's name, for the opposite of the default."""

    unusual: str
    usual: str = ""  # the flag for the default, with which to override a file
    cells: tuple[Cell, Cell] = ("false", "true")

    def word(self, name: str, value: bool, default: bool) -> str:
        return "" if value == default else self.unusual

    def cell(self, value: bool) -> Cell:
        return self.cells[value]

    def value(self, cell: Cell) -> bool:
        return cell == self.cells[True]


class OpProblem(ABC):
    """One call of an op, as every back end is handed it."""

    kind: ClassVar[str]
    precision: str

    def __post_init__(self) -> None:
        for name, value in self.implied():
            if getattr(self, name) == IMPLIED:
                object.__setattr__(self, name, value)

    def implied(self) -> Iterator[tuple[str, int]]:
        """The value of each field whose default is IMPLIED. A later one may follow from an earlier one."""
        return iter(())

    @property
    def flops(self) -> int:
        """0 if only memory bounds it."""
        return 0

    @property
    @abstractmethod
    def least_bytes(self) -> int:
        """The traffic that no kernel can avoid."""

    @property
    def operand_bytes(self) -> int:
        return self.least_bytes

    @property
    @abstractmethod
    def error_floor(self) -> float:
        """The relative error up to which an output is right."""

    @property
    def mistake(self) -> str:
        """Why these sizes make no sense together, and the fix; empty if they do."""
        return ""

    @classmethod
    @cache
    def axes(cls) -> dict[str, Axis]:
        hints = get_type_hints(cls, include_extras=True)
        annotated = [
            name for name in vars(cls)["__dataclass_fields__"] if hasattr(hints[name], "__metadata__")
        ]
        return {name: hints[name].__metadata__[0] for name in annotated}

    @classmethod
    def sizes(cls) -> dict[str, Size]:
        return {name: axis for name, axis in cls.axes().items() if isinstance(axis, Size)}

    @classmethod
    def grid_sizes(cls) -> dict[str, Sequence[int]]:
        return {name: size.grid for name, size in cls.sizes().items() if size.grid is not None}

    @classmethod
    def precisions(cls) -> Precision:
        return next(axis for axis in cls.axes().values() if isinstance(axis, Precision))

    @classmethod
    def default_of(cls, name: str) -> Any:
        return getattr(cls, name, None)

    @classmethod
    def of(cls, case: Case) -> Self:
        return cls(**{name: axis.value(case.columns[name]) for name, axis in cls.axes().items()})

    def case(self) -> Case:
        columns = {name: axis.cell(getattr(self, name)) for name, axis in self.axes().items()}
        return Case(" ".join(filter(None, [self.kind, *self.words().values()])), self.kind, columns)

    def words(self) -> dict[str, str]:
        """Those of its case's name, by field. They name series in users' histories, so they never change."""
        axes = self.axes().items()
        words = {name: axis.word(name, getattr(self, name), self.default_of(name)) for name, axis in axes}
        return words | {name: "" for name, value in self.implied() if getattr(self, name) == value}

    def in_precision(self, precision: str) -> Self:
        return type(self)(**vars(self) | {"precision": precision})
