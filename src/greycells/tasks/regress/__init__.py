"""The regressor: numbers for each sequence, or for each of its steps."""
