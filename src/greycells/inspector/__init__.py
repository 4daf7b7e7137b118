"""One page that shows what a network does with an input: its gates, memory and gradients.

A module in `subjects/` runs one kind of model and says what it read and answered. The rest knows
only stacks and cells: it measures them, and `page/` draws the numbers.
"""

from greycells.inspector.report import Report, inspect

__all__ = ["Report", "inspect"]
