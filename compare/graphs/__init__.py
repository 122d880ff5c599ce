"""ONNX files and exported programs as tables of nodes."""
