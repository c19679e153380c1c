"""The exceptions for invalid options or input, and for failed gates."""

lazy from prederr.config.keyword_syntax import replace_flags_with_keywords


class PrederrError(Exception):
    """Invalid options or input.

    `message` states the fault, `hint` the remedy, and `location` the file, line or column.
    `option` is the Python name of the option at fault; if its value came from a config file,
    `load_options` adds that file and key to the location.
    """

    def __init__(self, message: str, hint: str, location: str = "", option: str = "") -> None:
        super().__init__(message, hint, location, option)
        self.message = message
        self.hint = hint
        self.location = location
        self.option = option

    def __str__(self) -> str:
        """Return the text for Python callers, which names keywords instead of flags."""
        return replace_flags_with_keywords(self.format_for_command())

    def format_for_command(self) -> str:
        """Return the location, the message and the hint, with options written as flags."""
        prefix = self.location or (self.option and format_flag(self.option))
        return f"{prefix}{': ' if prefix else ''}{self.message}\nFix: {self.hint}"


class GateError(AssertionError):
    """One or more --require rules failed. The message lists them."""


def format_flag(option: str) -> str:
    """Return the command-line flag of `option`: "--range-by" for "range_by"."""
    return "FILE" if option == "files" else "--" + option.replace("_", "-")
