"""The networks that users hold and call."""
