"""What a run shows: in the terminal, in Flower's log, and as a page."""
