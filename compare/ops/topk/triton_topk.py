"""A released import path."""

from compare.ops.topk.worker.triton_topk import *  # noqa: F403
