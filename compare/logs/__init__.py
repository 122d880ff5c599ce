"""Other tools' logs and profiles, read into our records."""
