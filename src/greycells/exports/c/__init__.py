"""A stream as one C99 header.

header -> rules (one for each kind of stage) -> programs | heads -> expressions -> source
"""
