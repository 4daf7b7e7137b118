"""A front end for importers: run another library's graph on symbols, and get a network.

functions, windows, recurrent -> tracer -> fusion -> assembly
"""
