"""What the tasks that learn from examples with answers share."""
