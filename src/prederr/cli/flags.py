"""Generate a command's flags from the option declarations, and collect their values."""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Annotated, Any, override

import typer
from typer.core import TyperCommand, TyperGroup

from prederr.config.loader import convert_option
from prederr.config.options import HELP_GROUPS, OPTIONS, OptionInfo
from prederr.errors import PrederrError, format_flag
from prederr.formatting import quote_value


def _hide_python_types(parameters: Iterable[Any]) -> None:
    """Remove types such as <bool> from the help of those `parameters` that have no placeholder."""
    for parameter in parameters:
        if parameter.name in ("files", "help"):
            parameter.display_type_rich = lambda ctx: None


class CommandGroup(TyperGroup):
    """The top-level command, whose help shows no Python types."""

    @override
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_python_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


class RawValueCommand(TyperCommand):
    """A command whose function receives its flags as unvalidated strings.

    `convert_option` validates every value. Typer's own validation would import pydantic and build
    a schema for each flag, which is a large part of the time of a small run.
    """

    @override
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Store the flags in `args` in `ctx.params`. Typer handles --help and extra arguments."""
        values, extra_args, _ = self.make_parser(ctx).parse_args(list(args))
        if extra_args or "help" in values:
            return super().parse_args(ctx, args)
        ctx.params.update(values)
        return []

    @override
    def format_help(self, ctx: Any, formatter: Any) -> None:
        _hide_python_types(self.get_params(ctx))
        super().format_help(ctx, formatter)


def add_flags[Command: Callable[..., None]](names: Iterable[str]) -> Callable[[Command], Command]:
    """Return a decorator that adds a flag for each option in `names` to a `**flags` function.

    Typer reads the flags from the function's signature, and lists their groups in that order.
    """
    sorted_names = sorted(names, key=lambda name: HELP_GROUPS.index(OPTIONS[name].help_group))

    def set_signature(command: Command) -> Command:
        signature = inspect.Signature([_build_parameter(name) for name in sorted_names])
        command.__signature__ = signature  # type: ignore[attr-defined]
        return command

    return set_signature


def collect_arguments(flags: Mapping[str, Any]) -> dict[str, object]:
    """Return the `flags` that were given on the command line, as arguments for `load_options`."""
    arguments: dict[str, object] = {}
    for name, value in flags.items():
        if not value:
            continue
        if OPTIONS[name].repeatable or OPTIONS[name].is_boolean:
            arguments[name] = value
        else:
            arguments[name] = _get_single_value(name, value)
    return arguments


def _get_single_value(name: str, values: list[str]) -> str:
    """Return the first of `values` of the option `name`. Raise `PrederrError` if they differ."""
    first, *others = values
    for other in others:
        if convert_option(name, other) != convert_option(name, first):
            message = (
                f"The option is given twice, as {quote_value(first)} and as {quote_value(other)}."
            )
            hint = f"Give it once, as in {format_flag(name)} {OPTIONS[name].metavar}."
            raise PrederrError(message, hint, option=name)
    return first


def format_help(option: OptionInfo) -> str:
    """Return the help text of `option`, with its default and whether it is repeatable."""
    sentences = [option.help]
    if option.default and option.repeatable:
        sentences.append(f"Default: {', '.join(option.default)}.")
    elif option.default:
        sentences.append(f"Default: {option.default}.")
    if option.repeatable:
        sentences.append("Repeatable.")
    return " ".join(sentences)


def _build_parameter(name: str) -> inspect.Parameter:
    """Return the annotated parameter from which Typer creates the flag of the option `name`."""
    option = OPTIONS[name]
    # Values are always collected in a list. Typer would otherwise silently keep only the last
    # value of a flag that is given twice.
    value_type: Any = bool if option.is_boolean else list[str]
    if name == "files":
        declaration = typer.Argument(metavar="FILE", help=option.help, show_default=False)
    else:
        declaration = _build_typer_option(name, option)
    return inspect.Parameter(
        name,
        inspect.Parameter.KEYWORD_ONLY,
        default=None,
        annotation=Annotated[value_type | None, declaration],
    )


def _build_typer_option(name: str, option: OptionInfo) -> Any:
    """Return the `typer.Option` with the flag names and the help of the option `name`."""
    flag_names = [format_flag(name), "-o"] if name == "output" else [format_flag(name)]
    metavar = option.metavar or " "
    help_text = format_help(option)
    if option.choices:
        # A long metavar would narrow the help column of the whole group.
        metavar = "CHOICE"
        help_text += f" One of: {', '.join(option.choices)}."
    return typer.Option(
        *flag_names,
        metavar=metavar,
        help=help_text,
        rich_help_panel=option.help_group,
        show_default=False,
    )
