"""Run another library's graph on symbolic tensors, and make a network of what it computes.

`symbol.py` has the tensors, and `functions.py`, `windows.py` and `recurrent.py` their operations.
`tracer.py` records those as `sources.py`, of which `fusion.py` and `assembly.py` make the network.
"""
