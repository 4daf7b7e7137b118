"""From a cell's equations to the programs that a backend runs. Nothing here knows any hardware.

tracing -> cell -> lowering -> differentiation -> program -> scheduling
"""
