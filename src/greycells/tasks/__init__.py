"""The tasks. Each is a way to make batches, a network, and a way to read its answers."""
