"""From what users have to what a network reads: corpora, tokenisers and streams of ids."""
