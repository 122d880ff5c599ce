"""A released import path."""

from compare.measure.backend import *  # noqa: F403
