"""A released import path."""

from compare.model.problem import *  # noqa: F403
