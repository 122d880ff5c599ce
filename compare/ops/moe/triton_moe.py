"""A released import path."""

from compare.ops.moe.worker.triton_moe import *  # noqa: F403
