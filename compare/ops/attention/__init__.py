"""`compare attention`."""
