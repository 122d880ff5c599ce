"""Races functions and modules that are in a Python session's memory."""
