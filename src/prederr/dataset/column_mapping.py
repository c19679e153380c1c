"""Map each role to the columns of one table. This module uses the header only, and does no I/O."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, combinations
from typing import NamedTuple

from prederr.config.options import Options
from prederr.config.outcomes import get_lloq_columns
from prederr.dataset.dosing import DosingRules, detect_dosing_rules
from prederr.dataset.tool_layouts import MODEL_COLUMNS
from prederr.errors import PrederrError, format_flag
from prederr.formatting import quote_value
from prederr.parsing.cells import ColumnRef
from prederr.parsing.filters import Condition, parse_condition
from prederr.readers.base import RequiredColumns, casefold_name, find_column_indices

_IDENTIFIER_OPTIONS = {"subject", "key", "outcome"}
_VALUE_OPTIONS = {"observed", "predicted", "prediction_interval"}
# Pharmacometric names that keep their meaning for the dose rules when they are also scored.
_SCORED_RULE_COLUMNS = ("DV", "PRED", "IPRED", "popPred")
# Names of columns whose levels may be models that predict the same observations.
POOLED_MODEL_COLUMNS = (*MODEL_COLUMNS, "method", "algorithm", "estimator")
_HORIZON = "horizon"

type BoundCondition = tuple[Condition, ColumnRef]


class MissingColumnError(Exception):
    """The header lacks the column `name`, which `option` requires."""

    def __init__(self, name: str, option: str) -> None:
        super().__init__(name, option)
        self.name = name
        self.option = option


class Conditions(NamedTuple):
    """The parsed --where and --censored conditions."""

    where: Sequence[Condition]
    censored: Sequence[Condition]

    @classmethod
    def from_options(cls, options: Options) -> Conditions:
        return cls(
            where=[parse_condition(text, "where") for text in options.where],
            censored=[parse_condition(text, "censored") for text in options.censored],
        )


@dataclass(frozen=True, kw_only=True)
class ColumnMapping:
    """The columns of one table. A field has the name of the `RecordBatch` role that it fills.

    A predictions file maps only its predictions and the columns that identify a record. If the data
    lack --origin, it also maps the --where and --by columns that are the origin or the horizon.
    """

    is_data: bool
    observed: Sequence[ColumnRef]
    predicted: Sequence[ColumnRef]
    lower: Sequence[ColumnRef]
    upper: Sequence[ColumnRef]
    subject: Sequence[ColumnRef]
    keys: Sequence[ColumnRef]
    outcome: Sequence[ColumnRef]
    model: Sequence[ColumnRef]
    time: Sequence[ColumnRef]
    # Empty unless this table has --origin.
    origin: Sequence[ColumnRef]
    horizon: Sequence[ColumnRef]
    weight: Sequence[ColumnRef]
    lloq: Sequence[ColumnRef]
    # The crossed columns of each --by.
    strata: Sequence[Sequence[ColumnRef]]
    # Whether only the predictions files have --origin.
    joins_origins: bool
    # (index in --by, index among its crossed columns) of each column in `strata`.
    factor_indices: Sequence[tuple[int, int]]
    markers: Sequence[ColumnRef]
    where: Sequence[BoundCondition]
    # The index in --where of each of `where`.
    where_indices: Sequence[int]
    censored: Sequence[BoundCondition]
    dosing: DosingRules
    # A predictions file's copy of each observed column, if any, to compare with the data.
    observed_copies: Sequence[ColumnRef | None]
    # Auto-detected columns whose names suggest a model or a weight.
    model_candidates: Sequence[ColumnRef]
    weight_candidate: ColumnRef | None

    def list_factors(self) -> list[tuple[tuple[int, int], ColumnRef]]:
        """Return each column in `strata` with its item of `factor_indices`."""
        return list(zip(self.factor_indices, chain.from_iterable(self.strata), strict=True))

    def classify_columns(self, options: Options) -> tuple[list[int], list[int], list[int]]:
        """Return the column indices of numbers, of labels that may be numbers, and of names."""
        numbers = [*self.observed, *self.predicted, *self.lower, *self.upper, *self.weight]
        numbers += [*self.lloq, *self.horizon, *self.dosing.numeric_columns]
        labels = [*self.keys, *self.time, *self.outcome]
        for condition, column in (*self.where, *self.censored):
            (numbers if condition.compares_numbers else labels).append(column)
        for columns, stratifier in zip(self.strata, options.by, strict=True):
            labels += columns[:-1]
            is_binned = stratifier.cuts and not self.joins_origins
            (numbers if is_binned else labels).extend(columns[-1:])
        names = [*self.subject, *self.model]
        return list_indices(numbers), list_indices(labels), list_indices(names)


def select_factors[Factor](
    factors: Mapping[tuple[int, int], Factor], by_index: int
) -> list[Factor]:
    """Return the `factors` of the --by at `by_index`, in the order of its crossed columns.

    The keys of `factors` are items of `ColumnMapping.factor_indices`.
    """
    return [factors[indices] for indices in sorted(factors) if indices[0] == by_index]


def list_indices(columns: Iterable[ColumnRef | None]) -> list[int]:
    """Return the distinct header indices of `columns`, in order of first occurrence."""
    return list(dict.fromkeys(index for column in columns if column for index in column.indices))


def list_key_names(options: Options) -> list[tuple[str, str]]:
    """Return (option, column name) for each column that identifies a record, beside the subject.

    With --origin, the time and the origin are the last two.
    """
    if not (options.origin and options.time):
        return [("key", name) for name in options.key]
    implied_names = set(map(casefold_name, (options.time, options.origin, _HORIZON)))
    names = [("key", name) for name in options.key if casefold_name(name) not in implied_names]
    return [*names, ("time", options.time), ("origin", options.origin)]


def get_required_columns(options: Options, is_data: bool) -> RequiredColumns:
    """Return the names that identify the header of a data file or a predictions file."""
    if not is_data:
        return RequiredColumns(options.predicted, tuple(n for _, n in list_key_names(options)))
    numbers = options.observed if options.predictions else (*options.observed, *options.predicted)
    if options.observed_from is not None:
        numbers = options.predicted
    return RequiredColumns(numbers, options.subject)


def map_columns(
    header: Sequence[str],
    options: Options,
    conditions: Conditions,
    *,
    is_nonmem: bool,
    model_name: str | None,
    joins_origins: bool,
) -> ColumnMapping:
    """Return the mapping of a table with the column names `header`.

    `model_name` is the model of a predictions file, or None for a data file. `joins_origins` is
    true if only the predictions files have --origin. Raise MissingColumnError if a column is
    absent, and PrederrError if one has conflicting roles.
    """
    is_data = model_name is None
    resolver = _ColumnResolver(header, options.ignore)

    def require_in_data(option: str, names: Iterable[str | None]) -> list[ColumnRef]:
        return resolver.require_columns(option, names) if is_data else []

    def require_identifier(option: str, names: Sequence[str | None]) -> list[ColumnRef]:
        # A predictions file may omit the subject and the outcome, if the key is unique.
        is_present = any(name and resolver.find_column(name) for name in names)
        return resolver.require_columns(option, names) if is_data or is_present else []

    def is_read_here(name: str) -> bool:
        """Return whether this table supplies the --where or --by column `name`."""
        forecast_names = map(casefold_name, (options.origin or _HORIZON, _HORIZON))
        return is_data != (joins_origins and casefold_name(name) in forecast_names)

    def bind_conditions(option: str, parsed: Sequence[Condition]) -> list[BoundCondition]:
        columns = resolver.require_columns(option, [condition.column for condition in parsed])
        return list(zip(parsed, columns, strict=True))

    observed = require_in_data(
        "observed", options.observed if options.observed_from is None else ()
    )
    has_predictions = not (is_data and options.predictions)
    predicted = resolver.require_columns("predicted", options.predicted if has_predictions else ())
    if options.observed_from is not None:
        observed = predicted
    lower, upper = (
        resolver.require_interval_columns(pattern, predicted, model_name)
        for pattern in options.prediction_interval or (None, None)
    )
    subject = require_identifier("subject", options.subject)
    is_subject_scored = resolver.find_column("subject") in observed
    if not options.subject and resolver.detect_column("subject") and not is_subject_scored:
        subject = resolver.require_columns("subject", ["subject"])
    keys = [
        column
        for option, name in list_key_names(options)
        if not (option == "origin" and is_data and joins_origins)
        for column in resolver.require_columns(option, [name])
    ]
    origin = keys[-1:] if options.origin and not (is_data and joins_origins) else []
    # The derived column follows any column of the file that has its name.
    horizon = [ColumnRef(_HORIZON, find_column_indices(_HORIZON, header)[-1:])] if origin else []
    outcome = require_identifier("outcome", [options.outcome])
    model = require_in_data("model_column", [options.model_column])
    time = require_in_data("time", [options.time])
    if not is_data and options.time and options.duplicates in ("first", "last"):
        time = require_identifier("time", [options.time])
    weight = require_in_data("weight", [options.weight])
    lloq = require_in_data("lloq", get_lloq_columns(options))
    strata: list[list[ColumnRef]] = [[] for _ in options.by]
    factor_indices = []
    for by_index, stratifier in enumerate(options.by):
        for factor_index, name in enumerate(resolver.split_crossed(stratifier.column)):
            if is_read_here(name):
                strata[by_index] += resolver.require_columns("by", [name])
                factor_indices.append((by_index, factor_index))
    where_indices = [i for i, where in enumerate(conditions.where) if is_read_here(where.column)]
    where = bind_conditions("where", [conditions.where[index] for index in where_indices])
    censored = bind_conditions("censored", conditions.censored if is_data else ())
    _validate_assignments(resolver.assignments, () if joins_origins else strata)

    def find_rule_column(name: str) -> ColumnRef | None:
        # An explicit role overrides the meaning that the name has for the dose rules.
        column = resolver.find_column(name)
        if column in (*weight, *lloq):
            return None
        if column in (*observed, *predicted):
            return column if name in _SCORED_RULE_COLUMNS else None
        return resolver.detect_column(name)

    observed_copies = [] if is_data else [resolver.detect_column(n) for n in options.observed]
    dosing = detect_dosing_rules(
        find_rule_column,
        [*observed, *observed_copies][0],
        first_column_name=header[0],
        is_nonmem=is_nonmem,
        dose_rule=options.dose_rule,
    )
    if not is_data:
        dosing = replace(dosing, censoring_flags=(), markers=(), is_amount_ambiguous=False)
    model_candidates = list(filter(None, map(resolver.detect_column, POOLED_MODEL_COLUMNS)))
    may_pool_models = is_data and not model and "repeats" not in options.allow
    return ColumnMapping(
        is_data=is_data,
        observed=observed,
        predicted=predicted,
        lower=lower,
        upper=upper,
        subject=subject,
        keys=keys,
        outcome=outcome,
        model=model,
        time=time,
        origin=origin,
        horizon=horizon,
        weight=weight,
        lloq=lloq,
        strata=strata,
        joins_origins=joins_origins,
        factor_indices=factor_indices,
        markers=[*dosing.markers, *(model_candidates if may_pool_models else ())],
        where=where,
        where_indices=where_indices,
        censored=censored,
        dosing=dosing,
        observed_copies=observed_copies,
        model_candidates=model_candidates,
        weight_candidate=resolver.detect_column("sample_weight"),
    )


class _ColumnResolver:
    """Looks up names in a header, and records which option requires which column."""

    def __init__(self, header: Sequence[str], ignored_names: Sequence[str]) -> None:
        """Resolve names in `header`. `detect_column` skips `ignored_names`, from --ignore."""
        self._header = header
        self._ignored = [self.find_column(name) for name in ignored_names]
        self.assignments: list[tuple[str, ColumnRef]] = []

    def find_column(self, name: str) -> ColumnRef | None:
        indices = find_column_indices(name, self._header)
        return ColumnRef(self._header[indices[0]], indices) if indices else None

    def detect_column(self, name: str) -> ColumnRef | None:
        """Return the column `name` for an automatic rule, or None if it is absent or ignored."""
        column = self.find_column(name)
        if column is None or column in self._ignored:
            return None
        return replace(column, is_auto_detected=True)

    def require_columns(self, option: str, names: Iterable[str | None]) -> list[ColumnRef]:
        """Return the columns `names`, skipping None. Raise MissingColumnError if one is absent."""
        columns = []
        for name in filter(None, names):
            column = self.find_column(name)
            if column is None:
                raise MissingColumnError(name, option)
            self.assignments.append((option, column))
            columns.append(column)
        return columns

    def require_interval_columns(
        self, pattern: str | None, predicted: Sequence[ColumnRef], model_name: str | None
    ) -> list[ColumnRef]:
        """Return the interval limit that `pattern` names for each `predicted` column.

        {model} expands to the name of the predicted column or, failing that, to `model_name`.
        """
        if pattern is None:
            return []
        names = [pattern.replace("{model}", column.name) for column in predicted]
        if model_name:
            fallback = pattern.replace("{model}", model_name)
            names = [name if self.find_column(name) else fallback for name in names]
        return self.require_columns("prediction_interval", names)

    def split_crossed(self, name: str) -> list[str]:
        """Split the --by `name` at colons, unless a column has exactly that name."""
        return [name] if self.find_column(name) else [part.strip() for part in name.split(":")]


def _validate_assignments(
    assignments: Sequence[tuple[str, ColumnRef]], strata: Sequence[Sequence[ColumnRef]]
) -> None:
    """Raise PrederrError if a column has conflicting options, or two `strata` are equal."""
    for (left_option, left), (right_option, right) in combinations(assignments, 2):
        if left == right and _are_options_exclusive(left_option, right_option):
            raise make_shared_column_error(left.name, left_option, right_option)
    for left_columns, right_columns in combinations(filter(None, strata), 2):
        if left_columns == right_columns:
            raise make_shared_column_error(left_columns[0].name, "by", "by")


def _are_options_exclusive(left: str, right: str) -> bool:
    """Return whether the options `left` and `right` must name different columns."""
    pair = {left, right}
    if pair <= _IDENTIFIER_OPTIONS:
        return left == right
    if "model_column" in pair:
        return "where" not in pair
    return pair <= _VALUE_OPTIONS | _IDENTIFIER_OPTIONS


def make_shared_column_error(name: str, first_option: str, second_option: str) -> PrederrError:
    """Return the error for the column `name`, which two exclusive options both name."""
    flags = f"{format_flag(first_option)} and {format_flag(second_option)}"
    message = f"The column {quote_value(name)} is given for both {flags}."
    hint = "Use a different column for each option."
    if first_option == second_option:
        message = f"The column {quote_value(name)} is given twice."
    if first_option == second_option == "prediction_interval":
        hint = "Each model needs its own limit columns, as in {model}_low,{model}_high."
    return PrederrError(message, hint, option=second_option)
