"""Format text, numbers and shell arguments for messages and reports."""

import re
from collections.abc import Iterable, Sequence
lazy import difflib
lazy import shlex

# Control characters, bidirectional overrides, and code points that are invalid in UTF-8 or XML.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

# The label of the stratum whose records have an empty cell in the --by column.
NO_VALUE = "(no value)"
# The placeholder for an undefined number.
DASH = "–"
# Up to this many significant digits, rounding treats a value within 1e-11 of a tie as that tie.
_MAX_TIE_ROUNDING_DIGITS = 9
_TIE_ROUNDING_FACTOR = 1 + 1e-11
# A threshold with more significant digits was computed, not typed, and is rounded.
_MAX_TYPED_DIGITS = 7
_MAX_DIGITS = 17


def escape_unprintable(text: str) -> str:
    """Return `text` with control and other unprintable characters as backslash escapes."""
    if text.isprintable():
        return text
    return _UNPRINTABLE.sub(lambda match: ascii(match[0])[1:-1], text)


def shorten_text(text: str, width: int = 60) -> str:
    """Return `text` truncated to `width` characters, with an ellipsis in the middle.

    Both ends are kept because similar names usually differ there.
    """
    if len(text) <= width:
        return text
    return text[: width // 2] + "…" + text[-((width - 1) // 2) :]


def quote_value(value: object) -> str:
    """Return `value` for use in a message: truncated, escaped and in single quotes."""
    return f"'{escape_unprintable(shorten_text(str(value)))}'"


def format_count(count: int, noun: str, plural: str = "") -> str:
    """Return `count` with its `noun`: "1 row", "1,200 rows". `plural` gives an irregular form."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def join_with_and(items: Sequence[str]) -> str:
    """Return `items` joined as "a, b and c"."""
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def join_sentences(*parts: object) -> str:
    """Join the non-empty strings among `parts` with spaces.

    Other values are skipped, so an optional sentence can be passed as `condition and "..."`.
    """
    return " ".join(part for part in parts if isinstance(part, str) and part)


def format_sentence(clause: str) -> str:
    """Return `clause` with a capital first letter and a final period."""
    return f"{clause[0].upper()}{clause[1:].removesuffix('.')}."


def format_list(items: Sequence[str], max_items: int = 8, total_count: int | None = None) -> str:
    """Return up to `max_items` of `items` and a count of the others: "a, b and 3 more".

    Pass `total_count` if `items` holds only the first entries of a longer list.
    """
    listed_items = items[:max_items]
    omitted_count = (total_count or len(items)) - len(listed_items)
    return ", ".join(listed_items) + (f" and {omitted_count:,} more" if omitted_count else "")


def suggest_closest(name: str, choices: Iterable[str]) -> str:
    """Return "Did you mean 'x'? " for the closest match to `name` in `choices`, or ""."""
    choices_by_casefold = {choice.casefold(): choice for choice in choices}
    matches = difflib.get_close_matches(name.casefold(), choices_by_casefold, n=1, cutoff=0.5)
    return f"Did you mean {quote_value(choices_by_casefold[matches[0]])}? " if matches else ""


def quote_shell_argument(argument: str) -> str:
    """Return `argument` quoted for a shell, with unprintable characters as $'\\xNN' escapes."""
    if not _UNPRINTABLE.search(argument):
        # A shell ignores the empty quotes, which prevent <b> from being parsed as an HTML tag.
        return re.sub(r"<(?=[a-zA-Z/!?])", "<''", shlex.quote(argument))
    encoded = argument.encode(errors="surrogateescape")
    safe_bytes = set(range(32, 127)) - set(b"'\\!<")
    escaped = "".join(chr(byte) if byte in safe_bytes else f"\\x{byte:02x}" for byte in encoded)
    return f"$'{escaped}'"


def quote_shell_path(path: str) -> str:
    """Return `path` quoted for a shell, prefixed with "./" if it would be parsed as a flag."""
    return quote_shell_argument(f"./{path}" if path.startswith("-") and path != "-" else path)


def format_exact(number: float) -> str:
    """Return the shortest text that parses back to `number`: "2" for 2.0, and "0" for -0.0."""
    return repr(float(number) + 0.0).removesuffix(".0")


def format_significant(value: float | None, digits: int = 3) -> str:
    """Return `value` rounded to `digits` significant digits, or a dash if it is None.

    Ties round away from zero, so 9.175 gives "9.18" whatever floating-point error it carries.
    """
    if value is None:
        return DASH
    if value == 0:
        return "0"
    if digits <= _MAX_TIE_ROUNDING_DIGITS:
        value *= _TIE_ROUNDING_FACTOR
    text = f"{value:#.{digits}g}".replace(".e", "e").removesuffix(".")
    return f"{float(text):.0f}" if "e+" in text and abs(float(text)) < 1e7 else text


def format_data_value(value: float) -> str:
    """Return the input `value` with at most 12 significant digits, which hides rounding error."""
    return f"{value + 0.0:.12g}"


def count_distinguishing_digits(left: float, right: float, min_digits: int) -> int:
    """Return the fewest significant digits, from `min_digits`, at which two numbers differ.

    If `left` and `right` are equal, return `min_digits`.
    """
    return next(
        (
            digits
            for digits in range(min_digits, _MAX_DIGITS + 1)
            if format_significant(left, digits) != format_significant(right, digits)
        ),
        min_digits,
    )


def format_distinct(
    value: float | None, limit: float | None, digits: int, is_equal: bool
) -> tuple[str, str]:
    """Return `value` and `limit` with the same number of significant digits, at least `digits`.

    The precision increases to show all of a short `limit` and, unless `is_equal`, until the two
    differ.
    """
    if limit is not None:
        limit_digits = len(f"{abs(limit):.11e}".partition("e")[0].replace(".", "").rstrip("0"))
        if limit_digits <= _MAX_TYPED_DIGITS:
            digits = max(digits, limit_digits)
        if value is not None and not is_equal:
            digits = count_distinguishing_digits(value, limit, digits)
    return format_significant(value, digits), format_significant(limit, digits)
