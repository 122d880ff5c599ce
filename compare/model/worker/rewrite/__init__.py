"""Rewrites of an ONNX graph that any back end may use."""
