"""A released import path."""

from compare.measure.spec import *  # noqa: F403
