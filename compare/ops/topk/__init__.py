"""Row-wise top-k: its problem, exact check, providers and Triton kernels."""
