"""The translator: one sequence in, another out."""
