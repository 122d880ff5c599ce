"""A whole op, row-wise softmax, in the three files that docs/architecture.md asks for."""
