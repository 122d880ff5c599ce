"""Workers, rounds and timers: everything between a case and its records."""
