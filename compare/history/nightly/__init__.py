"""Runs a suite, records it and raises alerts."""
