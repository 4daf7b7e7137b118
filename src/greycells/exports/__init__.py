"""Networks in the formats of other runtimes, and the layouts of weights that importers share."""
