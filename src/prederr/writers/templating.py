"""Load and render Jinja templates: the built-in ones, and those in a --templates directory."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any
lazy import traceback

import jinja2
import polars as pl
lazy from jinja2.meta import find_referenced_templates
lazy from jinja2.sandbox import ImmutableSandboxedEnvironment

import prederr
from prederr.config.options import serialize_options
from prederr.errors import PrederrError
from prederr.formatting import escape_unprintable, format_list
from prederr.result import Result
from prederr.result_tables import build_public_tables

_TEMPLATE_NAMES = (
    "report.html.j2",
    "report.md.j2",
    "junit.xml.j2",
    "blocks.html.j2",
    "report.css",
    "tables.js",
)


def validate_template_directory(directory: str) -> None:
    """Raise `PrederrError` unless `directory` overrides at least one built-in template."""
    if not any(os.path.isfile(os.path.join(directory, name)) for name in _TEMPLATE_NAMES):
        hint = f"Name a directory that contains one of: {format_list(_TEMPLATE_NAMES)}."
        message = "The --templates directory contains no template."
        raise PrederrError(message, hint, directory, "templates")


def render_template(name: str, result: Result, filters: Mapping[str, Any], **context: Any) -> str:
    """Render the template `name` with `filters`, `context` and the documented `result` variables.

    Any exception in a user's template is raised as a `PrederrError` with its file and line.
    """
    directory = result.options.templates
    environment = _create_environment(directory, autoescape=not name.endswith(".md.j2"))
    environment.filters.update(filters)
    context |= {
        "version": prederr.__version__,
        "settings": serialize_options(result.options),
        "counts": result.counts,
    }
    if not directory:
        return environment.get_template(name).render(context)
    tables = {table: _LazyRows(frame) for table, frame in build_public_tables(result).items()}
    try:
        return environment.get_template(name).render(context, tables=tables)
    except Exception as error:  # a user's template can raise any exception
        raise _make_template_error(error, directory, name) from None


class _LazyRows:
    """A sequence of a table's rows that converts them to dicts on access."""

    def __init__(self, frame: pl.DataFrame) -> None:
        self._frame = frame

    def __len__(self) -> int:
        return len(self._frame)

    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return self._frame[index].to_dicts()
        if not -len(self) <= index < len(self):
            raise IndexError(index)
        return self._frame.row(index, named=True)


def _create_environment(user_directory: str | None, autoescape: bool) -> jinja2.Environment:
    """Return a Jinja environment; with `user_directory`, a sandbox that searches it first."""
    loader: jinja2.BaseLoader = jinja2.PackageLoader("prederr.templates", "")
    environment_class = jinja2.Environment
    if user_directory:
        environment_class = ImmutableSandboxedEnvironment
        user_loader = jinja2.FileSystemLoader(user_directory, encoding="utf-8-sig")
        prefixed_loader = jinja2.PrefixLoader({"prederr": loader})
        loader = jinja2.ChoiceLoader([prefixed_loader, user_loader, loader])
    return environment_class(
        loader=loader,
        autoescape=autoescape,
        # Each template is rendered once, so constant folding costs more time than it saves.
        optimized=False,
        undefined=jinja2.StrictUndefined,
        finalize=_escape_plain_string,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )


def _escape_plain_string(value: object) -> object:
    """Escape unprintable characters if `value` is a plain string; return `Markup` unchanged."""
    return escape_unprintable(value) if type(value) is str else value


def _make_template_error(error: Exception, directory: str, name: str) -> PrederrError:
    """Wrap `error` from the template `name`, citing its innermost frame within `directory`."""
    location = os.path.join(directory, name)
    directory_prefix = os.path.abspath(directory) + os.sep
    for frame in traceback.extract_tb(error.__traceback__):
        is_user_file = os.path.abspath(frame.filename).startswith(directory_prefix)
        if is_user_file and not frame.filename.endswith(".py"):
            location = f"{frame.filename}, line {frame.lineno}"
    message = f"The template failed: {type(error).__name__}: {error}"
    hint = (
        "Correct the template. To build on the built-in one, start it with {% extends"
        f' "prederr/{name}" %}}.'
    )
    return PrederrError(message, hint, location, "templates")


def list_template_files(directory: str) -> list[str]:
    """Return the paths of the templates in `directory` and of the files that they reference."""
    visited_paths: set[Path] = set()
    pending_names = list(_TEMPLATE_NAMES)
    while pending_names:
        path = Path(directory, pending_names.pop())
        if path in visited_paths or ".." in path.relative_to(directory).parts or not path.is_file():
            continue
        visited_paths.add(path)
        for name in _list_referenced_templates(path):
            if name is None:
                # The name is computed at render time, so it can be that of any file.
                return [str(file) for file in Path(directory).rglob("*")]
            pending_names.append(name.lstrip("/"))
    return sorted(map(str, visited_paths))


def _list_referenced_templates(path: Path) -> list[str | None]:
    """Return the names that the template at `path` includes or extends; None for a dynamic one."""
    try:
        template = jinja2.Environment().parse(path.read_text(encoding="utf-8-sig"))
    except OSError, ValueError, jinja2.TemplateSyntaxError:
        # Rendering the template reports the same error, with its location.
        return []
    return list(find_referenced_templates(template))
