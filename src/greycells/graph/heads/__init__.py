"""The form of a step that any cell can take: one head of one sequence, with every size known.

lowering -> program -> differentiation -> scheduling
"""
