"""The tagger: a label for every word."""
