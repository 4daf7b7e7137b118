"""Networks from PyTorch, Keras and ONNX. Each library is imported only when needed."""
