"""Layers. A forward pass returns its output and a `backward` function, which adds to gradients."""
