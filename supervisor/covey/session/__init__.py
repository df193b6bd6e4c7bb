"""One run of a capsule: its state, its gate and its children."""
