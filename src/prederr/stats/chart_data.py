"""Compute the chart data of one outcome, for the models that are drawn.

A sample of the records gives the axis ranges and the box plots. One scan of the record store then
fills the density grids of all models and collects the subject profiles.
"""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from prederr.arrays import FloatArray, IntArray
from prederr.chart_data import (
    BLAND_ALTMAN_AXES,
    BOX_QUANTILES,
    COMPARISON_AXES,
    ERROR_COLUMNS,
    GRID_BINS,
    HISTOGRAM_RATIO,
    IDENTITY_AXES,
    MAX_CHART_GROUPS,
    MAX_POINTS,
    ZERO_ERROR_VALUES,
    AxisPair,
    AxisRange,
    ChartData,
    SubjectProfile,
    fit_axis_range,
    list_fold_limits,
    select_reference_metrics,
)
from prederr.dataset.outcome_dataset import OutcomeDataset
from prederr.dataset.record_batch import RecordBatch
from prederr.error_grids import ERROR_GRIDS, get_glucose_factor
from prederr.result import OutcomeResult
from prederr.stats.error_columns import ErrorColumns
from prederr.stats.grouping import OVERALL, Grouping, make_range_grouping, make_stratum_groupings
from prederr.stats.quantiles import SortedGroups
from prederr.stats.record_listing import list_records

# The sample grows from the minimum size to the maximum, as needed for the smallest group to expect
# `_MIN_GROUP_SAMPLE_SIZE` records.
_MIN_SAMPLE_SIZE = 100_000
_MAX_SAMPLE_SIZE = 1_000_000
_MIN_GROUP_SAMPLE_SIZE = 200
_GOLDEN_RATIO_CONJUGATE = (5**0.5 - 1) / 2
_MAX_PROFILES = 6
# A longer profile is downsampled to about this many local extremes.
_MAX_PROFILE_POINTS = 150
# Each grid axis has an extra bin for NaN, which is dropped after counting.
_PADDED_BINS = GRID_BINS + 1
# The chart columns that are the same for all models.
_SHARED_COLUMNS = ("observed", "time")

type _ModelColumns = Mapping[str, ErrorColumns]


class _ScanResult(NamedTuple):
    """What the scan of the record store returns, for one batch or for all."""

    # Record counts, indexed by [model, axis pair, x bin * `_PADDED_BINS` + y bin].
    cell_counts: IntArray
    # The rows are subject index, time, observed, and each model's predictions.
    profile_records: FloatArray


def compute_chart_data(dataset: OutcomeDataset, outcome: OutcomeResult) -> ChartData:
    """Return the data that the charts of `outcome` draw, computed from the records in `dataset`."""
    models = outcome.detailed_models
    record_count = dataset.record_counts.record_count
    error_column = ERROR_COLUMNS[outcome.primary.metric.basis]
    axis_pairs = _choose_axis_pairs(outcome, error_column)

    sample = dataset.store.take_records(_choose_sample_indices(outcome))
    axis_ranges = _fit_axis_ranges(outcome, _make_columns(dataset, sample, models), axis_pairs)
    # The power of 2 nearest to 2√n, so that each bar is a whole number of grid bins.
    bar_count = min(GRID_BINS, 2 ** max(3, round(math.log2(2 * math.sqrt(record_count)))))
    bar_column = HISTOGRAM_RATIO if error_column == "ratio" else error_column
    histogram_axes = AxisPair(outcome.options.range_by, bar_column)
    if len(outcome.models) == 1:
        axis_ranges[bar_column] = _align_bars_at_zero(axis_ranges[bar_column], bar_count)
        axis_pairs = list(dict.fromkeys([*axis_pairs, histogram_axes]))

    profile_subjects = _choose_profile_subjects(dataset, outcome)
    scan = _scan_records(dataset, models, axis_pairs, axis_ranges, list(profile_subjects.values()))
    grids = scan.cell_counts.reshape(len(models), len(axis_pairs), _PADDED_BINS, _PADDED_BINS)
    points = None
    if record_count <= MAX_POINTS:  # The sample then has all records.
        points = pl.concat(
            list_records(dataset, sample, outcome.models.index(model)) for model in models
        )
    return ChartData(
        axis_ranges=axis_ranges,
        grids={
            axes: dict(zip(models, grids[:, index, :GRID_BINS, :GRID_BINS], strict=True))
            for index, axes in enumerate(axis_pairs)
        },
        points=points,
        histogram_axes=histogram_axes,
        histogram_bar_count=bar_count,
        boxes=_compute_boxes(dataset, outcome, sample, error_column),
        are_boxes_sampled=len(sample) < record_count,
        profiles=_build_profiles(profile_subjects, models, scan.profile_records),
    )


def _make_columns(
    dataset: OutcomeDataset, batch: RecordBatch, models: Sequence[str]
) -> _ModelColumns:
    """Return the `ErrorColumns` of `batch` for each of `models`."""
    all_models = dataset.record_counts.models
    batch = batch.to_local_time()
    return {model: ErrorColumns(dataset, batch, all_models.index(model)) for model in models}


def _choose_axis_pairs(outcome: OutcomeResult, error_column: str) -> list[AxisPair]:
    """Return the scatter plots to draw: of `error_column`, and of errors that other metrics use."""
    range_by = outcome.options.range_by
    axis_pairs = [IDENTITY_AXES, AxisPair(range_by, error_column)]
    has_regression = bool(outcome.agreement.fitted_lines)
    if has_regression or outcome.options.error_grid:
        axis_pairs.append(COMPARISON_AXES)
    if range_by == "mean" or any(metric.family == "loa" for metric in outcome.metrics):
        axis_pairs += [AxisPair(range_by, "error"), BLAND_ALTMAN_AXES]
    if has_regression:
        axis_pairs.append(BLAND_ALTMAN_AXES)
    if outcome.record_counts.column_names.time:
        axis_pairs.append(AxisPair("time", error_column))
        if any(metric.uses_percent_error for metric in outcome.metrics):
            axis_pairs.append(AxisPair("time", "percent_error"))
    return list(dict.fromkeys(axis_pairs))


def _choose_sample_indices(outcome: OutcomeResult) -> IntArray:
    """Return sorted record indices: one from each of many equal blocks, and the largest errors.

    The offset within a block advances by the golden ratio. A fixed offset would alias with periodic
    data: with 10 times per subject, every 10th record has the same time.
    """
    record_count = outcome.record_counts.record_count
    group_sizes = outcome.estimates["n"].to_numpy()
    min_group_size = int(group_sizes[group_sizes > 0].min())
    target_size = max(_MIN_SAMPLE_SIZE, record_count * _MIN_GROUP_SAMPLE_SIZE // min_group_size)
    block_size = max(record_count // min(target_size, _MAX_SAMPLE_SIZE), 1)
    blocks = np.arange(record_count // block_size)
    phases = blocks * _GOLDEN_RATIO_CONJUGATE
    offsets = ((phases - np.floor(phases)) * block_size).astype(np.intp)
    largest = [outcome.largest_error_indices[model] for model in outcome.detailed_models]
    # Sorting and comparing neighbors is much faster than `np.union1d`, which uses a hash table.
    indices = np.sort(np.concatenate([blocks * block_size + offsets, *largest]))
    return indices[np.diff(indices, prepend=-1) > 0]


def _fit_axis_ranges(
    outcome: OutcomeResult, sample_columns: _ModelColumns, axis_pairs: Sequence[AxisPair]
) -> dict[str, AxisRange]:
    """Return a range for each column of `axis_pairs`, fitted to the pooled `sample_columns`.

    The columns "observed", "predicted" and "mean" share one range.
    """

    def fit_columns(
        *names: str,
        required: Sequence[float] = (),
        is_log: bool | None = False,
        is_datetime: bool = False,
    ) -> AxisRange:
        """Fit a range to the extremes and an evenly spaced subsample of the columns `names`."""
        arrays = [getattr(columns, name) for columns in sample_columns.values() for name in names]
        step = math.ceil(len(arrays[0]) / MAX_POINTS)
        return fit_axis_range(
            [extreme.reduce(array) for array in arrays for extreme in (np.fmin, np.fmax)],
            sample=np.concatenate([array[::step] for array in arrays]),
            required=required,
            is_log=is_log,
            is_datetime=is_datetime,
        )

    # Equal fold errors are equal distances only on a logarithmic axis.
    has_fold_metric = any(metric.basis == "fold" for metric in outcome.metrics)
    is_log = True if has_fold_metric or outcome.options.scale != "linear" else None
    grid_name = outcome.options.error_grid
    value_range = fit_columns(*IDENTITY_AXES, is_log=False if grid_name else is_log)
    if grid_name:
        # The published axes, extended to cover the data.
        extent = ERROR_GRIDS[grid_name].extent / get_glucose_factor(outcome.options.unit_label)
        value_range = value_range._replace(low=0, high=max(extent, value_range.high))
    max_fold = max(list_fold_limits(outcome.metrics))
    if has_fold_metric and value_range.is_log:
        value_range = _widen_log_range(value_range, max_fold**2)
    axis_ranges = dict.fromkeys(("observed", "predicted", "mean"), value_range)
    column_names = outcome.record_counts.column_names
    if column_names.time:
        axis_ranges["time"] = fit_columns("time", is_datetime=column_names.time_is_datetime)
    for name, zero_error in ZERO_ERROR_VALUES.items():
        if any(axes.y == name for axes in axis_pairs):
            required = [zero_error, *_get_reference_values(outcome, name)]
            if name == "ratio":
                axis_ranges[HISTOGRAM_RATIO] = fit_columns(name, required=required, is_log=True)
                required += [1 / max_fold, max_fold]
            axis_ranges[name] = fit_columns(name, required=required, is_log=name == "ratio")
    return axis_ranges


def _widen_log_range(limits: AxisRange, min_ratio: float) -> AxisRange:
    """Widen `limits` about their center until high / low is at least `min_ratio`."""
    factor = math.sqrt(max(min_ratio * limits.low / limits.high, 1))
    return limits._replace(low=limits.low / factor, high=limits.high * factor)


def _get_reference_values(outcome: OutcomeResult, error_column: str) -> pl.Series:
    """Return the detailed models' overall estimates that are lines on the `error_column` axis.

    With limits of agreement, their confidence limits are included, because these are drawn too.
    """
    metrics = select_reference_metrics(outcome.metrics, outcome.primary, error_column)
    estimates = outcome.estimates.filter(
        pl.col("model").is_in(outcome.detailed_models),
        pl.col("metric").is_in([metric.name for metric in metrics]),
        scope="overall",
    )
    has_bands = any(metric.family == "loa" for metric in metrics)
    columns = ["value", "low", "high"] if has_bands else ["value"]
    return pl.concat(estimates.select(columns)).drop_nulls()


def _align_bars_at_zero(limits: AxisRange, bar_count: int) -> AxisRange:
    """Widen the error axis `limits` so that zero error is an edge of `bar_count` equal bars."""
    low, high = np.log([limits.low, limits.high]) if limits.is_log else (limits.low, limits.high)
    negative_bar_count = min(max(round(-low / (high - low) * bar_count), 1), bar_count - 1)
    positive_bar_count = bar_count - negative_bar_count
    bar_width = max(-low / negative_bar_count, high / positive_bar_count)
    bounds = np.array([-negative_bar_count, positive_bar_count]) * bar_width
    low, high = np.exp(bounds) if limits.is_log else bounds
    return limits._replace(low=float(low), high=float(high))


def _compute_boxes(
    dataset: OutcomeDataset, outcome: OutcomeResult, sample: RecordBatch, error_column: str
) -> pl.DataFrame:
    """Return `ChartData.boxes`: the quantiles of `error_column` in `sample`.

    Detailed models get boxes by range and stratum. With several models, each listed model also
    gets an overall box.
    """
    overall = [OVERALL] if len(outcome.models) > 1 else []
    groupings = [make_range_grouping(dataset, outcome.ranges), *make_stratum_groupings(dataset)]
    detailed_models = outcome.detailed_models
    tables = []
    for model in outcome.listed_models:
        columns = ErrorColumns(dataset, sample, outcome.models.index(model))
        for grouping in overall + groupings if model in detailed_models else overall:
            tables.append(_compute_group_boxes(model, grouping, columns, error_column))
    return pl.concat(tables)


def _compute_group_boxes(
    model: str, grouping: Grouping, columns: ErrorColumns, error_column: str
) -> pl.DataFrame:
    """Return a row of `error_column` quantiles for each drawn group that has a finite error."""
    errors = getattr(columns, error_column)
    group_indices = grouping.assign_groups(columns)
    is_drawn = np.isfinite(errors) & (group_indices < MAX_CHART_GROUPS)
    groups = SortedGroups.from_groups(errors[is_drawn], group_indices[is_drawn], MAX_CHART_GROUPS)
    nonempty_indices = np.flatnonzero(groups.sizes)
    row_count = len(nonempty_indices)
    labels = {"model": model, "scope": grouping.scope, "by": grouping.by}
    return pl.DataFrame(
        {name: pl.Series([label] * row_count, dtype=pl.String) for name, label in labels.items()}
        | {"group_index": nonempty_indices}
        | {
            name: groups.compute_quantile(probability)[nonempty_indices]
            for name, probability in BOX_QUANTILES.items()
        }
    )


def _choose_profile_subjects(dataset: OutcomeDataset, outcome: OutcomeResult) -> dict[str, int]:
    """Return the names and indices of the subjects with the worst primary metric, worst first.

    The result is empty without a subject column and a time column.
    """
    if not dataset.subjects or not outcome.record_counts.column_names.time:
        return {}
    metric = outcome.primary.metric
    subjects = outcome.subjects.filter(model=outcome.detailed_models[0]).drop_nulls(metric.name)
    distances = metric.compute_distance(subjects[metric.name].to_numpy())
    names = subjects["subject"].gather(np.argsort(-distances, kind="stable")[:_MAX_PROFILES])
    all_names = dataset.subjects.names
    return {name: (all_names == name).arg_true().item() for name in names}


def _scan_records(
    dataset: OutcomeDataset,
    models: Sequence[str],
    axis_pairs: Sequence[AxisPair],
    axis_ranges: Mapping[str, AxisRange],
    subject_indices: Sequence[int],
) -> _ScanResult:
    """Scan `dataset` once for the grids of `axis_pairs` and the records of `subject_indices`."""
    is_profile_subject = np.zeros(len(dataset.subjects.names) if dataset.subjects else 0, bool)
    is_profile_subject[list(subject_indices)] = True

    def collect_profile_records(batch: RecordBatch) -> FloatArray:
        """Return the `profile_records` of `batch`: those of a selected subject that have a time."""
        if not dataset.subjects or not subject_indices:
            return np.empty((3 + len(models), 0))
        subjects = dataset.subjects.get_indices(batch.subject)
        indices = np.flatnonzero(is_profile_subject.take(subjects))
        indices = indices[np.isfinite(batch.time[indices])]
        model_columns = _make_columns(dataset, batch.take_records(indices), models).values()
        first = next(iter(model_columns))
        predictions = [columns.predicted for columns in model_columns]
        return np.array([subjects[indices], first.time, first.observed, *predictions], float)

    def scan_batch(batch: RecordBatch) -> _ScanResult:
        cell_counts = _count_cells(_make_columns(dataset, batch, models), axis_pairs, axis_ranges)
        return _ScanResult(cell_counts, collect_profile_records(batch))

    total_counts = np.zeros((len(models), len(axis_pairs), _PADDED_BINS**2), np.intp)
    profile_parts = []
    for batch_result in dataset.store.map_batches(scan_batch):
        total_counts += batch_result.cell_counts
        profile_parts.append(batch_result.profile_records)
    return _ScanResult(total_counts, np.hstack(profile_parts))


def _count_cells(
    model_columns: _ModelColumns,
    axis_pairs: Sequence[AxisPair],
    axis_ranges: Mapping[str, AxisRange],
) -> IntArray:
    """Return the `_ScanResult.cell_counts` of one batch, given as `model_columns`."""
    column_names = {name for axes in axis_pairs for name in axes}
    bins: dict[str, IntArray] = {}
    counts = np.empty((len(model_columns), len(axis_pairs), _PADDED_BINS**2), np.intp)
    for model_index, columns in enumerate(model_columns.values()):
        for name in column_names:
            if name not in bins or name not in _SHARED_COLUMNS:
                values = getattr(columns, "ratio" if name == HISTOGRAM_RATIO else name)
                bins[name] = _assign_bins(values, axis_ranges[name])
        for pair_index, (x, y) in enumerate(axis_pairs):
            cells = bins[x] * _PADDED_BINS + bins[y]
            counts[model_index, pair_index] = np.bincount(cells, minlength=_PADDED_BINS**2)
    return counts


def _assign_bins(values: FloatArray, limits: AxisRange) -> IntArray:
    """Return the grid bin of each of `values`: an edge bin outside `limits`, `GRID_BINS` if NaN."""
    positions = limits.normalize_values(values)
    positions *= GRID_BINS
    np.clip(positions, 0, GRID_BINS - 1, out=positions)
    np.fmin(positions, GRID_BINS, out=positions)  # Replaces only NaN.
    return positions.astype(np.int16)


def _build_profiles(
    subjects: Mapping[str, int], models: Sequence[str], profile_records: FloatArray
) -> list[SubjectProfile]:
    """Return a profile for each of `subjects` (name to index) that is in `profile_records`."""
    profiles = []
    for name, subject_index in subjects.items():
        series = profile_records[1:, profile_records[0] == subject_index]
        if not series.size:
            continue
        series = series[:, np.argsort(series[0], kind="stable")]
        record_count = series.shape[1]
        if record_count > _MAX_PROFILE_POINTS:
            series = series[:, _find_local_extremes(series[1], series[2:])]
        time, observed, *predictions = series
        predicted = dict(zip(models, predictions, strict=True))
        profiles.append(SubjectProfile(name, time, observed, predicted, record_count))
    return profiles


def _find_local_extremes(observed: FloatArray, predictions: FloatArray) -> IntArray:
    """Return the sorted indices of the records to keep of a long time series.

    These are both ends and, in each of several equal segments, the largest absolute error and the
    extremes of `observed` and of each row of `predictions`. Unlike means, they preserve peaks.
    """
    series = np.vstack([observed, predictions])
    errors = np.abs(predictions - observed).max(axis=0)
    segment_count = _MAX_PROFILE_POINTS // (2 * len(series) + 1)
    selected = [np.array([0, len(observed) - 1])]
    for indices in np.array_split(np.arange(len(observed)), segment_count):
        segment = series[:, indices]
        offsets = [*segment.argmin(axis=1), *segment.argmax(axis=1), errors[indices].argmax()]
        selected.append(indices[offsets])
    return np.unique(np.concatenate(selected))
