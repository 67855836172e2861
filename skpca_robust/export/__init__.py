"""A graph as torch layers, or as ONNX."""
