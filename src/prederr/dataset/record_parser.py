"""Parse batches of cells into record batches, and apply the rules that depend on one row only."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from prederr import limits
from prederr.arrays import BoolArray, FloatArray, IntArray
from prederr.config.options import Options
from prederr.dataset.column_mapping import ColumnMapping, select_factors
from prederr.dataset.exclusions import ExclusionReason, mark_excluded
from prederr.dataset.inputs import MappedTable
from prederr.dataset.record_batch import ABOVE_LIMIT, BELOW_LIMIT, UNKNOWN_SIDE, UNUSED, RecordBatch
from prederr.parsing.cells import CellReader, ColumnRef
from prederr.parsing.label_encoding import KeyEncoder, LabelEncoder, OutcomeEncoder, SubjectEncoder
from prederr.parsing.labels import normalize_labels, normalize_names
from prederr.parsing.scales import convert_scale
from prederr.readers.base import CellBatch, casefold_name
lazy from prederr.parsing.strata import StratumEncoder


class Encoders:
    """The label encoders that all batches of all files share. They are thread-safe."""

    def __init__(
        self,
        options: Options,
        data_mappings: Sequence[ColumnMapping],
        prediction_mappings: Sequence[ColumnMapping],
    ) -> None:
        """Create encoders for the columns that the mappings name.

        `data_mappings` has one item per data table, and `prediction_mappings` one per model.
        """
        first = data_mappings[0]
        self.subject = SubjectEncoder(max(len(options.subject), 1))
        self.keys = KeyEncoder()
        self.outcome = OutcomeEncoder(first.outcome, first.observed)
        self.model = LabelEncoder(normalize_names)
        factors = dict(first.list_factors())
        if prediction_mappings:
            factors.update(prediction_mappings[0].list_factors())
        self.strata = [
            StratumEncoder(
                select_factors(factors, by_index), stratifier.cuts, first.subject, stratifier.period
            )
            for by_index, stratifier in enumerate(options.by)
        ]
        self.markers = LabelEncoder(normalize_labels)
        # The column names of `RecordBatch.markers`. A file may lack some of them.
        names = (column.name for mapping in data_mappings for column in mapping.markers)
        self.marker_names = list({casefold_name(name): name for name in names}.values())
        # Those of "numbers", "dates" and "durations" that occur in the time column.
        self.time_types: set[str] = set()

    def find_differences(
        self, role: str, index: int, left: np.ndarray, right: np.ndarray
    ) -> BoolArray:
        """Return where `left` and `right`, both from column `index` of `role`, differ.

        Two missing values are equal, and so are two codes of the same stratum.
        """
        if role == "strata":
            return self.strata[index].find_differences(left, right)
        return np.asarray((left != right) & ~(np.isnan(left) & np.isnan(right)))


def parse_batch(
    cell_batch: CellBatch, mapped: MappedTable, encoders: Encoders, options: Options
) -> list[RecordBatch]:
    """Return the rows of `cell_batch` as one record batch per observed column. Thread-safe."""
    mapping = mapped.mapping
    cells = CellReader(cell_batch, mapped.notation, mapped.table.name)
    reasons = np.zeros(len(cell_batch), np.uint16)
    mapping.dosing.exclude_comments(cells, reasons)
    for index, row_filter in zip(mapping.where_indices, mapped.where_filters, strict=True):
        mark_excluded(reasons, ~row_filter.evaluate_rows(cells), ExclusionReason.FILTERED + index)
        cells.is_active = reasons == 0
    is_likelihood_row = mapping.dosing.exclude_doses(cells, reasons)
    cells.is_active = reasons == 0
    if is_likelihood_row is None:
        is_likelihood_row = np.zeros(len(cell_batch), bool)

    columns = _parse_identifiers(cells, mapping, encoders)
    for column in mapping.horizon:
        _validate_horizons(cells, column)
    if mapping.is_data:
        columns |= _parse_covariates(cells, mapping, encoders)
    elif mapping.time:
        columns["time"], _ = cells.read_times(mapping.time[0])
    if mapping.joins_origins:
        columns["factors"] = [
            encoders.strata[by_index].encode_factor(factor_index, cells, column)
            for (by_index, factor_index), column in mapping.list_factors()
        ]
    if mapping.subject:
        mark_excluded(reasons, columns["subject"] == 0, ExclusionReason.MISSING_SUBJECT)
    if mapping.outcome:
        mark_excluded(reasons, columns["outcome"] == 0, ExclusionReason.MISSING_OUTCOME)
    columns |= _parse_censoring(cells, mapped)
    shared = RecordBatch(
        exclusion_reason=reasons,
        is_likelihood_row=is_likelihood_row,
        **columns,
    )
    if len(options.observed) == 1:
        return [_parse_values(shared, cells, mapping, slice(None), options.input_scale)]

    batches = []
    for index in range(len(options.observed)):
        batch = replace(
            shared,
            outcome=np.full(len(shared), index + 1, np.int32),
            exclusion_reason=reasons.copy(),
            censoring_reason=shared.censoring_reason.copy(),
            observed_side=shared.observed_side.copy(),
        )
        outcome_slice = slice(index, index + 1)
        batches.append(_parse_values(batch, cells, mapping, outcome_slice, options.input_scale))
    return batches


def _parse_identifiers(
    cells: CellReader, mapping: ColumnMapping, encoders: Encoders
) -> dict[str, Any]:
    """Return the keys, subject, outcome and model columns, by role."""
    columns: dict[str, Any] = {
        "keys": [encoders.keys.encode_column(cells, key, mapping.is_data) for key in mapping.keys]
    }
    if mapping.subject:
        components = [
            mapping.dosing.remove_occasions(cells.read_series(column)) for column in mapping.subject
        ]
        columns["subject"] = encoders.subject.encode_columns(components, cells.notation)
    else:
        columns["subject"] = np.zeros(len(cells.batch), np.int32)
    for column in mapping.outcome:
        columns["outcome"] = encoders.outcome.encode_column(cells, column)
    for column in mapping.model:
        columns["model"] = encoders.model.encode_cells(cells.read_series(column), cells.notation)
    return columns


def _parse_covariates(
    cells: CellReader, mapping: ColumnMapping, encoders: Encoders
) -> dict[str, Any]:
    """Return the weight, time, lloq, strata and marker columns, by role."""
    columns: dict[str, Any] = {}
    for column in mapping.weight:
        columns["weight"] = cells.read_numbers(column)
    for column in mapping.time:
        columns["time"], time_type = cells.read_times(column)
        if time_type:
            encoders.time_types.add(time_type)
        if (shifts := cells.read_time_shifts(column)) is not None:
            columns["time_shift"] = shifts
    columns["lloq"] = [cells.read_numbers(column) for column in mapping.lloq]
    if not mapping.joins_origins:
        columns["strata"] = [
            encoder.encode_columns(cells, crossed_columns)
            for encoder, crossed_columns in zip(encoders.strata, mapping.strata, strict=True)
        ]
    markers_by_name = {casefold_name(column.name): column for column in mapping.markers}
    columns["markers"] = [
        encoders.markers.encode_cells(cells.read_series(marker), cells.notation)
        if (marker := markers_by_name.get(casefold_name(name)))
        else np.zeros(len(cells.batch), np.int32)
        for name in encoders.marker_names
    ]
    return columns


def _parse_censoring(cells: CellReader, mapped: MappedTable) -> dict[str, Any]:
    """Return the censoring reason and the side that flag columns and --censored give, by role."""
    reasons = np.zeros(len(cells.batch), np.uint8)
    sides = np.zeros(len(cells.batch), np.int8)
    for column in mapped.mapping.dosing.censoring_flags:
        flags = cells.read_flags(column)
        mark_excluded(reasons, flags != 0, ExclusionReason.CENSORED_FLAG)
        if column.name.upper() == "F_FLAG":
            sides[flags != 0] = UNKNOWN_SIDE
        else:
            is_first_flag = (flags != 0) & (sides == 0)
            sides[is_first_flag] = np.where(flags[is_first_flag] == -1, ABOVE_LIMIT, BELOW_LIMIT)
    for row_filter in mapped.censoring_filters:
        is_censored = row_filter.evaluate_rows(cells)
        mark_excluded(reasons, is_censored, ExclusionReason.CENSORED_RULE)
        sides[is_censored] = UNKNOWN_SIDE
    return {"censoring_reason": reasons, "observed_side": sides}


def _parse_values(
    batch: RecordBatch,
    cells: CellReader,
    mapping: ColumnMapping,
    outcome_slice: slice,
    input_scale: str,
) -> RecordBatch:
    """Return `batch` with the observed and predicted columns that `outcome_slice` selects.

    Censored text, such as <0.5, is marked in `batch.censoring_reason` and `batch.observed_side`
    in place.
    """

    def parse_measurements(column: ColumnRef) -> tuple[FloatArray, IntArray]:
        values, is_censored = cells.read_measurements(column)
        _validate_magnitude(cells, column, values, input_scale)
        if is_censored is None or not is_censored.any():
            return values, np.zeros(len(values), np.int8)
        censoring_limits, sides = cells.read_censoring_limits(column, is_censored)
        # Only the text that --censored names may have no side.
        sides[is_censored & (sides == 0) & (batch.observed_side != UNKNOWN_SIDE)] = BELOW_LIMIT
        return np.where(is_censored, censoring_limits, values), sides

    def parse_predictions(column: ColumnRef) -> tuple[FloatArray, IntArray]:
        values, sides = parse_measurements(column)
        mark_excluded(batch.censoring_reason, sides != 0, ExclusionReason.CENSORED_PREDICTION)
        return values, sides

    def parse_interval_limits(column: ColumnRef) -> FloatArray:
        values, sides = parse_predictions(column)
        return np.where(sides == 0, values, np.nan) if sides.any() else values

    if mapping.is_data:
        (column,) = mapping.observed[outcome_slice]
        observed, sides = parse_measurements(column)
        if sides.any():
            batch.censoring_reason[sides != 0] = ExclusionReason.CENSORED_TEXT
            has_known_side = (sides != 0) & (batch.observed_side != UNKNOWN_SIDE)
            np.copyto(batch.observed_side, sides, where=has_known_side)
    else:
        (observed_copy,) = mapping.observed_copies[outcome_slice]
        observed = cells.read_numbers_leniently(observed_copy) if observed_copy else UNUSED

    lower = [parse_interval_limits(column) for column in mapping.lower[outcome_slice]]
    upper = [parse_interval_limits(column) for column in mapping.upper[outcome_slice]]
    for column, low, high in zip(mapping.lower[outcome_slice], lower, upper, strict=True):
        if (is_reversed := (low > high) & cells.is_active).any():
            message = "is greater than the upper limit of the same prediction interval."
            hint = "Name the lower limit first in --prediction-interval, or correct the row."
            raise cells.make_error(column, int(is_reversed.argmax()), message, hint)
    predictions = [parse_predictions(column) for column in mapping.predicted[outcome_slice]]
    return replace(
        batch,
        observed=observed,
        predicted=[values for values, _ in predictions],
        predicted_side=[sides for _, sides in predictions],
        lower=lower,
        upper=upper,
    )


def _validate_horizons(cells: CellReader, column: ColumnRef) -> None:
    """Raise PrederrError if an active row has a negative value in the horizon `column`."""
    if (is_negative := (cells.read_numbers(column) < 0) & cells.is_active).any():
        message = "is a negative horizon: the forecast origin is later than the forecast time."
        hint = (
            "Check that --time and --origin are not swapped. To exclude in-sample predictions, add"
            " --where 'horizon >= 0'."
        )
        raise cells.make_error(column, int(is_negative.argmax()), message, hint)


def _validate_magnitude(
    cells: CellReader, column: ColumnRef, values: FloatArray, input_scale: str
) -> None:
    """Raise PrederrError if a finite value of an active row exceeds `limits.MAX_VALUE`."""
    limit = convert_scale(np.array(limits.MAX_VALUE), "linear", input_scale)
    is_too_large = (values > limit) | (values < -limit)
    if not is_too_large.any():
        return
    is_too_large &= np.isfinite(values) & cells.is_active
    if is_too_large.any():
        message = f"is too large: the maximum magnitude is {limit:.3g} on the {input_scale} scale."
        hint = "Check --input-scale and the units. If it is a missing-value code, add --missing."
        raise cells.make_error(column, int(is_too_large.argmax()), message, hint)
