"""A stream as one JavaScript module with its WebAssembly inside, and a page in which to try it.

page -> module
"""
