"""IREE: each case is compiled ahead of time from ONNX. Its devices are its drivers'."""
