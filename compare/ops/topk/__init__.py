"""Row-wise top-k: its problem, exact check, back ends and Triton kernels."""
