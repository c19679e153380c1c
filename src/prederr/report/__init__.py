"""Build a format-independent `Document` from a `Result`. Statistics belong in `stats`."""
