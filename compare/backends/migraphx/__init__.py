"""AMD MIGraphX, run through its own `migraphx-driver`."""
