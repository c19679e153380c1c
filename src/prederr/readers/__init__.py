"""Readers that turn files and data frames into batches of named columns."""
