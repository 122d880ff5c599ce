"""Single operations: their problems, references, providers and Triton kernels."""
