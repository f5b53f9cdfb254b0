"""Export to ONNX. The core resolves a call into flat TorchScript, which runs here on values that stand for nodes."""
