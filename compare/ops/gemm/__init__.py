"""Matrix products: the sweep, its providers and the dispatch rule."""
