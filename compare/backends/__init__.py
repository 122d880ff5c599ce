"""The back ends that run whole models."""
