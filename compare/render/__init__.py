"""Terminal output, CSV files, plots and pages."""
