"""The `torch` back end: stock PyTorch, and vendor BLAS against our Triton kernels in a whole model."""
