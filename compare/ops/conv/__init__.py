"""`compare conv`."""
