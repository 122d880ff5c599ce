"""Which series changed, and why. Each module builds on the last: noise, fit, change_points, findings, causes."""
