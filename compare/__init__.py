"""Compare back ends on whole models and single ops."""

__version__ = "0.1.0"
