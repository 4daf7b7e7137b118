"""Import networks from PyTorch, Keras, ONNX and guitar plug-ins.

A format that lists its layers adds them through `layers.py`. An ONNX graph is first run on the
symbols of `symbolic/`, which finds its layers. Each library is imported only when it is needed.
"""
