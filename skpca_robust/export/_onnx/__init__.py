"""A graph as ONNX nodes."""
