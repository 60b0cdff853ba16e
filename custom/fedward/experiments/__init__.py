"""Studies on one machine that holds all the data: runs, comparisons and the demo."""
