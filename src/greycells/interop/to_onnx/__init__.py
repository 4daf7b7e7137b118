"""Write networks as ONNX graphs. Within a graph, sequences are (time, batch, features)."""
