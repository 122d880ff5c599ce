"""Lets a kernel be launched while the one before it still runs, which hides most of the gap between them.

A chained kernel calls `follow` before it touches memory, in every program. It is launched with `options`.
"""

import triton
import triton.language as tl


def options(chained: bool) -> dict[str, bool]:
    """Other vendors' compilers do not know the option."""
    return {"launch_pdl": True} if chained else {}


@triton.jit
def follow(CHAINED: tl.constexpr) -> None:
    """Waits until the kernel before has ended and its writes are visible, and lets the next one be launched."""
    if CHAINED:
        tl.inline_asm_elementwise("griddepcontrol.wait; // $0", "=r", [], tl.int32, False, 1)
        tl.inline_asm_elementwise("griddepcontrol.launch_dependents; // $0", "=r", [], tl.int32, False, 1)
