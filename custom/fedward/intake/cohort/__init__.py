"""Which images are usable, which belong together, and which split each group is in."""
