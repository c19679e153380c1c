"""Load the input as used records per outcome, and count every excluded row."""
