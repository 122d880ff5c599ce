"""A released import path."""

from compare.measure.run_files import RunFiles

Luggage = RunFiles
