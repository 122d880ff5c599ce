"""One 2-D convolution, as every back end is handed it. Workers use it too."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

from compare.ops.problem import IMPLIED, ITEM_BYTES, Choice, Number, OpProblem, Precision, Size, Switch

# fp32 leaves room for Winograd's transforms, and is still well under what TF32 would cost.
_ERROR_FLOORS = {"fp32": 5e-5, "fp16": 3e-3, "bf16": 2e-2}

_BATCH = Size("Images in one call.", required=False, aliases=["n", "batch_size", "batchsize"])
_IN = Size("Of the input.", grid=(64, 256), label="in", aliases=["c", "cin"])
_OUT = Size("Of the output.", grid=(64, 256), label="out", aliases=["k", "cout"])
_HEIGHT = Size("Of the input.", grid=(14, 56), aliases=["h", "in_h"])
_WIDTH = Size("Of the input.  [default: --height]", required=False, aliases=["w", "in_w"])
_FILTER = Size("The filter's height.", aliases=["r", "fil_h", "kernel_size", "kernel_h"])
_FILTER_WIDTH = Size(
    "The filter's width.  [default: --filter]", required=False, aliases=["s", "fil_w", "kernel_w"]
)
_STRIDE = Size("Down the image.", required=False, aliases=["stride_h", "conv_stride_h"])
_STRIDE_WIDTH = Size("Across it.  [default: --stride]", required=False, aliases=["stride_w", "conv_stride_w"])
_PADDING = Number("Zeros above and below.  [default: half the filter]", aliases=["pad", "pad_h"])
_PADDING_WIDTH = Number(
    "Zeros on each side.  [default: --padding, or half a filter that is not square]", aliases=["pad_w"]
)
_DILATION = Number("The step between the filter's taps.", least=1)
_GROUPS = Size("As many as the channels is depthwise.", required=False, aliases=["g", "group", "group_count"])
_LAYOUT = Choice("The order of batch, channels, height and width in memory.", among=("nchw", "nhwc"))


@dataclass(frozen=True)
class ConvProblem(OpProblem):
    """The forward pass. A 1-D convolution has a height and a filter of 1."""

    kind = "conv"

    batch: Annotated[int, _BATCH] = 1
    in_channels: Annotated[int, _IN] = 64
    out_channels: Annotated[int, _OUT] = 64
    height: Annotated[int, _HEIGHT] = 56
    width: Annotated[int, _WIDTH] = IMPLIED
    filter: Annotated[int, _FILTER] = 3
    filter_width: Annotated[int, _FILTER_WIDTH] = IMPLIED
    stride: Annotated[int, _STRIDE] = 1
    stride_width: Annotated[int, _STRIDE_WIDTH] = IMPLIED
    padding: Annotated[int, _PADDING] = IMPLIED
    padding_width: Annotated[int, _PADDING_WIDTH] = IMPLIED
    dilation: Annotated[int, _DILATION] = 1
    groups: Annotated[int, _GROUPS] = 1
    precision: Annotated[str, Precision()] = "fp32"
    layout: Annotated[str, _LAYOUT] = "nchw"
    bias: Annotated[bool, Switch("Add one to each channel.", unusual="bias", usual="no-bias")] = False

    def implied(self) -> Iterator[tuple[str, int]]:
        yield from {"width": self.height, "filter_width": self.filter, "stride_width": self.stride}.items()
        yield "padding", self.dilation * (self.filter - 1) // 2
        is_square = self.filter == self.filter_width
        yield "padding_width", self.padding if is_square else self.dilation * (self.filter_width - 1) // 2

    def words(self) -> dict[str, str]:
        return super().words() | {name: "" for name in ("stride", "groups") if getattr(self, name) == 1}

    @property
    def filters(self) -> tuple[int, int]:
        return self.filter, self.filter_width

    @property
    def strides(self) -> tuple[int, int]:
        return self.stride, self.stride_width

    @property
    def paddings(self) -> tuple[int, int]:
        return self.padding, self.padding_width

    @property
    def output_size(self) -> list[int]:
        sides = zip((self.height, self.width), self.filters, self.strides, self.paddings, strict=True)
        return [
            (size + 2 * pad - self.dilation * (taps - 1) - 1) // step + 1 for size, taps, step, pad in sides
        ]

    @property
    def shapes(self) -> dict[str, list[int]]:
        """In the order NCHW, whatever the layout."""
        return {
            "x": [self.batch, self.in_channels, self.height, self.width],
            "w": [self.out_channels, self.in_channels // self.groups, *self.filters],
            "out": [self.batch, self.out_channels, *self.output_size],
        }

    @property
    def mistake(self) -> str:
        if self.in_channels % self.groups or self.out_channels % self.groups:
            return (
                f"{self.in_channels} and {self.out_channels} channels cannot form {self.groups} groups. "
                "Make --groups divide both."
            )
        if self.dilation < 1:
            return "a dilation counts from 1. Raise it."
        if min(self.output_size) < 1:
            return (
                f"a filter of {self.filter}x{self.filter_width} does not fit an image of {self.height}x{self.width}. "
                "Lower --filter or raise --padding."
            )
        return ""

    @property
    def summed(self) -> int:
        """The products in one output."""
        return math.prod(self.shapes["w"][1:])

    @property
    def flops(self) -> int:
        return 2 * math.prod(self.shapes["out"]) * self.summed

    @property
    def least_bytes(self) -> int:
        """The pixels that a stride steps over need not be read."""
        sides = zip((self.height, self.width), self.output_size, self.filters, strict=True)
        read = self.batch * self.in_channels * math.prod(min(size, out * taps) for size, out, taps in sides)
        others = math.prod(self.shapes["w"]) + math.prod(self.shapes["out"]) + self.out_channels * self.bias
        return (read + others) * ITEM_BYTES[self.precision]

    @property
    def operand_bytes(self) -> int:
        return sum(map(math.prod, self.shapes.values())) * ITEM_BYTES[self.precision]

    @property
    def error_floor(self) -> float:
        return _ERROR_FLOORS[self.precision]
