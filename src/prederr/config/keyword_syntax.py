"""Rewrite the flags in a message as the keywords of `analyze`."""

import re
import shlex

from prederr.config.options import OPTIONS

# A flag, and what may be its value: a shell word, without the punctuation of the sentence.
_FLAG = re.compile(
    r"""(?<![\w'"/-])--(?P<name>[a-z]+(?:-[a-z]+)*)"""
    r"""(?:(?P<separator>[ =])(?!--)(?P<value>(?:'[^']*'|"'")+|[^\s'"()]*[^\s'"().,;:]))?"""
)
_QUOTED_ASSIGNMENT = re.compile(r"'(--[a-z-]+=)([^']*)'")
# What follows a value that is an ordinary word, as in "add --subject site, or ...".
_END_OF_CLAUSE = re.compile(r"[.,;)]|$| (?:or|and|if) ")
_START_OF_EXAMPLE = re.compile(r"\b(?:[Aa]dd|as in|such as|with) $")


def replace_flags_with_keywords(text: str) -> str:
    """Return `text` with `--range-by mean` written as `range_by="mean"`, and so on.

    Lines that quote a prederr command are unchanged.
    """
    lines = re.sub(r"\AFILE: ", "data: ", text).split("\n")
    return "\n".join(
        line
        if re.search(r"prederr (?:report|columns) ", line)
        else _FLAG.sub(_format_keyword, _QUOTED_ASSIGNMENT.sub(r"\1'\2'", line))
        for line in lines
    )


def _format_keyword(match: re.Match[str]) -> str:
    """Return the keyword form of a match of `_FLAG`."""
    name = match["name"].replace("-", "_")
    if name not in OPTIONS:
        return match[0]
    if not match["value"] or not _is_value(match, OPTIONS[name].choices):
        return name + match.string[match.end("name") : match.end()]
    (value,) = shlex.split(match["value"]) if match["value"][0] == "'" else [match["value"]]
    return f"{name}={value if re.fullmatch(r'-?\d+(?:\.\d+)?', value) else repr(value)}"


def _is_value(match: re.Match[str], choices: tuple[str, ...]) -> bool:
    """Return whether the word after a flag is its value, rather than part of the sentence."""
    value = match["value"]
    if match["separator"] == "=" or value in choices or not re.fullmatch("[a-z]+", value):
        return True
    is_example = _START_OF_EXAMPLE.search(match.string, 0, match.start())
    return bool(is_example and _END_OF_CLAUSE.match(match.string, match.end()))
