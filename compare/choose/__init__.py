"""`compare choose`: the search for what to ship."""
