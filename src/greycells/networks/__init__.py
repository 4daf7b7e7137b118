"""A network as one traced graph, and what runs it.

language -> builder -> graph -> executor, for calls and training; or -> streaming
"""
