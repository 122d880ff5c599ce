"""Findings for people and other tools: the terminal, the dashboard and the exports."""
