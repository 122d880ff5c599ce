"""Users' files in, and ours out: text, tables, dates, limits and whole writes."""
