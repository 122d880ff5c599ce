"""The `openvino` back end: ONNX files on the CPU, through OpenVINO."""
