"""The workers' half of MoE."""
