"""Past results. `importers` and `nightly` fill the database, `detection` finds changes, `output` shows them."""
