"""What helpers do to ONNX files for `compare accuracy`."""
