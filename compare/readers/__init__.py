"""Readers of other tools' logs, profiles and tables."""
