"""Tuned files, and the back ends that run what they hold. The search that writes them is `compare.tuning`."""
