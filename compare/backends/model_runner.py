"""A released import path."""

from compare.worker.model_runner import *  # noqa: F403
