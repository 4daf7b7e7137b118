"""A causal graph as a row of stages, which run a sample or a block at a time.

rules -> builder -> stream
"""
