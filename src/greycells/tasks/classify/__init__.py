"""The classifier: one label for each text or numeric sequence."""
