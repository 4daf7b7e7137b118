"""One page that shows what a network does with an input: its gates, memory and gradients.

Everything is read from the network's graph, so any network can be inspected. A task adds labels
for its steps and its own kind of predictions, with a `Subject` in its folder's `report.py`.
"""

from greycells.inspector.report import Report, inspect

__all__ = ["Report", "inspect"]
