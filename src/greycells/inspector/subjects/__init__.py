"""For each kind of model: how it reads one input, and what it answers."""
