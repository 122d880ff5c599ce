"""A released import path."""

from compare.ops.moe.worker.triton_solutions import *  # noqa: F403
