"""ONNX Runtime. Its devices are its execution providers."""
