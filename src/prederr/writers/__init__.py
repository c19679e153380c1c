"""Validate output targets, render each format, and write the files atomically."""
