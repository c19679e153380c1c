"""Statistics of the used records: sums, estimates, intervals, comparisons and chart data."""
