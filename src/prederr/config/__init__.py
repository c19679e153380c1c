"""Declare the options, and build `Options` from flags, config files and Python keywords."""
