"""Write a network's graph as ONNX.

file -> writer -> rules -> builder

Inside the graph, a value is (time, batch, width), (batch, width) or (1, width), as it has a row for
each step, for each sequence or for all, so the three broadcast. Padding may hold anything.
"""
