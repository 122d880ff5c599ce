"""What the scripted runner does on a real GPU."""

import torch
import triton
import triton.language as tl


@triton.jit
def _store_far_away(pointer, offset):
    tl.store(pointer + offset, 1.0)


def work():
    assert torch.ones(4, device="cuda").sum().item() == 4


def illegal_access():
    _store_far_away[(1,)](torch.ones(4, device="cuda"), 1 << 40)
    torch.cuda.synchronize()


def exhaust_memory():
    torch.empty(1 << 42, dtype=torch.uint8, device="cuda")
