"""Convert cells to numbers, times and labels, and evaluate conditions on them."""
