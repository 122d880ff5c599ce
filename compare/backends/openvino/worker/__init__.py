"""The worker's half of `openvino`."""
