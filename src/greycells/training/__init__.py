"""The one training loop that every task shares."""
