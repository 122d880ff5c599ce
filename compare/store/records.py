"""A released import path."""

from compare.records import *  # noqa: F403
