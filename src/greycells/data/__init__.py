"""Encode and batch what was read: tokenisers, word features, streams of ids and batches."""
