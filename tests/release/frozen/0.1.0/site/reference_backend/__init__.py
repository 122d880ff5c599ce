"""`compare bert-tiny -b ort -b reference`, once this package is installed."""
