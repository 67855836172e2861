"""A graph as ONNX nodes, through skl2onnx."""
