"""The worker's half of `migraphx`."""
