"""Past results: their database, changes, dashboard and exports."""
