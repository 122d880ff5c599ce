"""Matrix products: the sweep, its back ends and the dispatch rule."""
