"""Run folders and CSV files, as readings for the database."""
