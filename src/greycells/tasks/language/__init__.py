"""The language model: it learns to predict the next token, and so to write."""
