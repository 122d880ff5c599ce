"""A released import path."""

from compare.devices.machine import *  # noqa: F403
