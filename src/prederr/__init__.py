"""Validation reports from observed and predicted values."""

from prederr.errors import GateError, PrederrError

# Lazy, so that `prederr --help` does not import polars.
lazy from prederr.api import analyze
lazy from prederr.result import Result

__version__ = "0.3.0"
__all__ = ["GateError", "PrederrError", "Result", "__version__", "analyze"]
