"""This machine's devices: which there are, who may time on them, and what disturbs them."""
