"""A released import path."""

from compare.worker.runner import *  # noqa: F403
