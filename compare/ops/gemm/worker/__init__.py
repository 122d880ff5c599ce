"""The workers' half of GEMM."""
