"""Detect doses, censoring flags and outcome columns in pharmacometric files. See docs/input.md."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from prederr.arrays import BoolArray, IntArray
from prederr.dataset.exclusions import ExclusionReason, mark_excluded
from prederr.formatting import quote_shell_argument
from prederr.parsing.cells import CellReader, ColumnRef, format_ignore_flag
from prederr.parsing.numbers import CENSORED_PATTERN, is_missing_token
from prederr.readers.nonmem import SUBPROBLEM

OUTCOME_MARKERS = ("DVID", "CMT", "YTYPE")
QUANTILE_MARKERS = ("quantile", "quantile_level", "output_type_id")
_CENSORING_FLAGS = ("BLQ", "BQL", "BLOQ", "censored")
_PHARMACOMETRIC_CENSORING_FLAGS = ("CENS", *_CENSORING_FLAGS, "F_FLAG")
_RESIDUALS = ("RES", "WRES", "CWRES")
_MDV_OBSERVATION_NOT_FITTED = 100


@dataclass(frozen=True, kw_only=True)
class DosingRules:
    """The columns of one table that the automatic pharmacometric rules read."""

    # The first column, in which a comment character starts a commented row.
    comment_column: ColumnRef | None = None
    # MDV and EVID.
    event_flags: Sequence[ColumnRef] = ()
    # AMT, in a table without MDV.
    amount: ColumnRef | None = None
    # EVID, or else AMT: it is 0 in a censored sample that has MDV 1, and not 0 in a dose.
    dose_indicator: ColumnRef | None = None
    time: ColumnRef | None = None
    # AMT is the only evidence of doses, so it may be another kind of amount.
    is_amount_ambiguous: bool = False
    # In a NONMEM table, rows that were not fitted have residuals of exactly 0.
    residuals: Sequence[ColumnRef] = ()
    residuals_mark_doses: bool = False
    # The observed column, in which text such as <0.5 marks a censored sample.
    observed: ColumnRef | None = None
    # DV, or else the observed column.
    dependent_variable: ColumnRef | None = None
    # PRED.
    population_prediction: ColumnRef | None = None
    censoring_flags: Sequence[ColumnRef] = ()
    markers: Sequence[ColumnRef] = ()
    # The table may contain doses, and no column identifies them.
    has_unmarked_doses: bool = False
    # Monolix writes a subject with occasions as ID#occasion.
    has_occasion_suffix: bool = False

    @property
    def numeric_columns(self) -> list[ColumnRef]:
        """The columns that the dose rules parse as numbers."""
        columns = [*self.event_flags, self.amount, *self.residuals, self.population_prediction]
        columns.append(self.dose_indicator)
        if self.residuals or self.amount:
            columns.append(self.dependent_variable)
        return [column for column in columns if column]

    @property
    def text_columns(self) -> list[ColumnRef]:
        """The other columns that the dose rules read."""
        columns = [*self.censoring_flags, self.comment_column]
        return [column for column in columns if column]

    @property
    def active_reasons(self) -> list[ExclusionReason]:
        """The exclusion reasons that these rules can assign."""
        is_active = {
            ExclusionReason.EVENT_FLAG: self.event_flags,
            ExclusionReason.AMOUNT: self.amount,
            ExclusionReason.ZERO_RESIDUALS: self.residuals_mark_doses,
            ExclusionReason.CENSORED_FLAG: self.censoring_flags,
        }
        return [reason for reason in is_active if is_active[reason]]

    def exclude_comments(self, cells: CellReader, reasons: IntArray) -> None:
        """Mark the commented rows of `cells` in `reasons`, and deactivate them in `cells`."""
        if self.comment_column:
            is_comment = _find_comments(cells, self.comment_column)
            mark_excluded(reasons, is_comment, ExclusionReason.COMMENT)
            cells.is_active = reasons == 0

    def exclude_doses(self, cells: CellReader, reasons: IntArray) -> BoolArray | None:
        """Mark the dose rows of `cells` in `reasons`, and return a mask of the likelihood rows.

        A likelihood row has residuals of 0, although its observation differs from PRED. The result
        is None if the table has no residuals.
        """
        for column in self.event_flags:
            values = cells.read_flags(column)
            is_event = values != 0
            if column.name.upper() == "MDV":
                is_event &= values != _MDV_OBSERVATION_NOT_FITTED
                is_event &= ~self._find_censored_samples(cells, is_event & (reasons == 0))
            mark_excluded(reasons, is_event, ExclusionReason.EVENT_FLAG)
            cells.is_active = reasons == 0
        if self.amount:
            has_amount = cells.read_flags(self.amount) != 0
            if self.is_amount_ambiguous:
                self._validate_amounts(cells, self.amount, has_amount & cells.is_active)
            mark_excluded(reasons, has_amount, ExclusionReason.AMOUNT)
        if not self.residuals:
            return None

        assert self.dependent_variable
        cells.is_active = reasons == 0
        is_unfitted = np.all([cells.read_numbers(column) == 0 for column in self.residuals], axis=0)
        observed, _ = cells.read_measurements(self.dependent_variable)
        equals_prediction = np.zeros(len(reasons), bool)
        if self.population_prediction:
            equals_prediction = observed == cells.read_measurements(self.population_prediction)[0]
        if self.residuals_mark_doses:
            # Without another dose column, DV = PRED = 0 is a first dose.
            is_exact_fit = equals_prediction & bool(self.event_flags or self.amount)
            is_dose = is_unfitted & (observed == 0) & ~is_exact_fit
            if self.dose_indicator:
                is_dose &= ~self._find_censored_samples(cells, is_dose & (reasons == 0))
            mark_excluded(reasons, is_dose, ExclusionReason.ZERO_RESIDUALS)
        return np.asarray(is_unfitted & ~equals_prediction)

    def remove_occasions(self, subjects: pl.Series) -> pl.Series:
        """Return `subjects` without the suffix of Monolix's ID#occasion: 7 for 7#2."""
        if self.has_occasion_suffix and subjects.dtype == pl.String:
            return subjects.str.replace(r"^([^#]+)(?:#\d+)+\s*$", "$1")
        return subjects

    def _find_censored_samples(self, cells: CellReader, is_candidate: BoolArray) -> BoolArray:
        """Return a mask of the rows in `is_candidate` that are censored samples, and not doses."""
        is_censored = np.zeros(len(is_candidate), bool)
        was_active = cells.is_active
        cells.is_active = is_candidate
        if self.dose_indicator:
            cells.is_active = is_candidate & (cells.read_flags(self.dose_indicator) == 0)
        for column in self.censoring_flags:
            is_censored |= cells.read_flags(column) != 0
        if self.observed:
            observed = cells.batch.columns[self.observed.indices[0]]
            if observed.dtype == pl.String:
                text = observed.filter(cells.is_active).str.strip_chars().str.to_lowercase()
                is_limit = text.str.contains(CENSORED_PATTERN).fill_null(False)
                is_censored[cells.is_active] |= is_limit.to_numpy()
        is_censored &= cells.is_active
        cells.is_active = was_active
        return is_censored

    def _validate_amounts(
        self, cells: CellReader, amount: ColumnRef, has_amount: BoolArray
    ) -> None:
        """Raise PrederrError if a row in `has_amount` also has a non-zero observation."""
        if not self.dependent_variable:
            return
        observed = cells.read_numbers_leniently(self.dependent_variable)
        if (is_ambiguous := has_amount & (np.abs(observed) > 0)).any():
            message = "is a non-zero amount in a row with an observation, so it may not be a dose."
            condition = quote_shell_argument(f"{amount.name} in 0,.,NA,''")
            hint = (
                f"If the column does not hold doses, add {format_ignore_flag(amount)}. If it does,"
                f" skip the dose rows with --where {condition}."
            )
            raise cells.make_error(amount, int(is_ambiguous.argmax()), message, hint)


def _find_comments(cells: CellReader, column: ColumnRef) -> BoolArray | None:
    """Return a mask of the rows in which `column` starts with #, or with C if it is named C."""
    text = cells.batch.columns[column.indices[0]]
    if text.dtype not in (pl.String, pl.Categorical, pl.Enum):
        return None
    text = text.cast(pl.String)
    is_comment = text.str.contains(r"^\s*[#Cc]" if column.name.upper() == "C" else r"^\s*#")
    if not is_comment.any():
        return None
    # A spreadsheet error, such as #N/A, is a missing value.
    is_error = is_missing_token(text) & ~text.str.contains(r"^\s*#\s")
    return (is_comment & ~is_error).fill_null(False).to_numpy()


def detect_dosing_rules(
    find_column: Callable[[str], ColumnRef | None],
    observed: ColumnRef | None,
    *,
    first_column_name: str,
    is_nonmem: bool,
    dose_rule: str,
) -> DosingRules:
    """Return the rules that the column names of a table imply, under --dose-rule `dose_rule`.

    `find_column` returns the column of a given name, or None if the rules may not read it.
    `observed` is the observed column, and `first_column_name` the first name in the header.
    """

    def find_columns(*names: str) -> list[ColumnRef]:
        return [column for name in names if (column := find_column(name))]

    # Generic names count as evidence only in upper case.
    header_names = {column.name for column in find_columns("ID", "TIME", "PRED", "IPRED")}
    may_have_doses = bool(
        is_nonmem
        or find_columns("DV", "MDV")
        or len(find_columns("EVID", "AMT")) == 2
        or ({"ID", "TIME"} <= header_names and {"PRED", "IPRED"} & header_names)
    )
    # A Monolix predictions file has censoring flags, but no doses.
    is_monolix = bool(find_column("popPred"))
    markers = find_columns(*QUANTILE_MARKERS)
    if not may_have_doses and not is_monolix:
        return DosingRules(censoring_flags=find_columns(*_CENSORING_FLAGS), markers=markers)
    rules = DosingRules(
        comment_column=None if is_nonmem or is_monolix else find_column(first_column_name),
        censoring_flags=find_columns(*_PHARMACOMETRIC_CENSORING_FLAGS),
        markers=[*markers, *find_columns(*OUTCOME_MARKERS, SUBPROBLEM)],
        time=find_column("TIME"),
        has_occasion_suffix=is_monolix,
    )
    if dose_rule == "none":
        return rules

    event_flags = find_columns("MDV", "EVID")
    dependent_variable = find_column("DV") or observed
    residuals = find_columns(*_RESIDUALS) if is_nonmem and dependent_variable else []
    amount = None if find_column("MDV") else find_column("AMT")
    return replace(
        rules,
        event_flags=event_flags,
        amount=amount,
        dose_indicator=find_column("EVID") or find_column("AMT"),
        is_amount_ambiguous=not (event_flags or is_nonmem),
        residuals=residuals,
        residuals_mark_doses=bool(residuals) and not find_column("MDV"),
        observed=observed,
        dependent_variable=dependent_variable,
        population_prediction=find_column("PRED") if residuals else None,
        has_unmarked_doses=may_have_doses and not (event_flags or amount or residuals),
    )
