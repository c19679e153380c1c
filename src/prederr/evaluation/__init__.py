"""Evaluate the statistics: gates, the baseline comparison and findings."""
