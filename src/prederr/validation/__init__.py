"""Input checks, which raise an error, and input findings, which are reported as warnings."""
