"""`compare diff`: saved logs and run folders, side by side."""
