"""Per-record columns derived from the observations and one model's predictions."""

from functools import cached_property

import numpy as np

from prederr.arrays import FloatArray, IntArray
from prederr.binning import CONVERSION_TOLERANCE, Bins
from prederr.dataset.outcome_dataset import HistoryScales, OutcomeDataset, OutcomeSchema
from prederr.dataset.record_batch import RecordBatch
from prederr.error_grids import ERROR_GRIDS, get_glucose_factor
from prederr.metric_info import Basis, SignConvention
from prederr.parsing.scales import convert_scale


class ErrorColumns:
    """The lazily computed columns of one batch for one model. NaN marks an undefined value.

    Columns are on the linear scale unless their docstring says otherwise.
    """

    def __init__(
        self, outcome: OutcomeSchema | OutcomeDataset, batch: RecordBatch, model_index: int
    ) -> None:
        self.batch = batch
        self.model_index = model_index
        self._outcome = outcome
        self._options = outcome.options
        self._sign = SignConvention.from_options(outcome.options)

    def _convert_to_scale(self, values: FloatArray, scale: str = "linear") -> FloatArray:
        return convert_scale(values, self._options.input_scale, scale)

    @cached_property
    def observed(self) -> FloatArray:
        return self._convert_to_scale(self.batch.observed)

    @cached_property
    def predicted(self) -> FloatArray:
        return self._convert_to_scale(self.batch.predicted[self.model_index])

    @cached_property
    def lower(self) -> FloatArray:
        """The lower limit of the prediction interval."""
        return self._convert_to_scale(self.batch.lower[self.model_index])

    @cached_property
    def upper(self) -> FloatArray:
        """The upper limit of the prediction interval."""
        return self._convert_to_scale(self.batch.upper[self.model_index])

    @cached_property
    def scaled_observed(self) -> FloatArray:
        """The observation on --scale."""
        return self._convert_to_scale(self.batch.observed, self._options.scale)

    @cached_property
    def scaled_predicted(self) -> FloatArray:
        """The prediction on --scale."""
        return self._convert_to_scale(self.batch.predicted[self.model_index], self._options.scale)

    @cached_property
    def error(self) -> FloatArray:
        """The signed error on --scale."""
        return self._sign.compute_error(self.scaled_observed, self.scaled_predicted)

    @cached_property
    def absolute_error(self) -> FloatArray:
        """The absolute error on --scale."""
        return np.abs(self.error)

    @cached_property
    def linear_error(self) -> FloatArray:
        if self._options.scale == "linear":
            return self.error
        return self._sign.compute_error(self.observed, self.predicted)

    @cached_property
    def denominator(self) -> FloatArray:
        """The absolute --relative-to value, by which a percent error is divided."""
        values: FloatArray = getattr(self, self._options.relative_to)
        return np.abs(values)

    @cached_property
    def percent_error(self) -> FloatArray:
        return np.where(self.denominator == 0, np.nan, 100 * self.linear_error / self.denominator)

    @cached_property
    def ratio(self) -> FloatArray:
        """predicted / observed, where that is positive and finite."""
        ratio = self.predicted / self.observed
        return np.where((ratio > 0) & (ratio < np.inf), ratio, np.nan)

    @cached_property
    def log_ratio(self) -> FloatArray:
        """log10(predicted / observed), where the ratio is positive, even if it would overflow."""
        is_positive = np.sign(self.predicted) * np.sign(self.observed) > 0
        logarithm = np.log10(np.abs(self.predicted)) - np.log10(np.abs(self.observed))
        return np.where(is_positive, logarithm, np.nan)

    @cached_property
    def history_scales(self) -> HistoryScales:
        """The --history scales of each record's subject. They are known only after loading."""
        dataset = self._outcome
        assert isinstance(dataset, OutcomeDataset) and dataset.history_scales
        subject_indices: IntArray = np.zeros(len(self.batch), np.intp)
        if dataset.subjects:
            subject_indices = dataset.subjects.get_indices(self.batch.subject)
        return HistoryScales(
            mean_absolute=dataset.history_scales.mean_absolute[subject_indices],
            mean_squared=dataset.history_scales.mean_squared[subject_indices],
        )

    @cached_property
    def mean(self) -> FloatArray:
        """The mean of `observed` and `predicted`."""
        return (self.observed + self.predicted) / 2

    @property
    def range_value(self) -> FloatArray:
        """The --range-by column, which assigns each record to a range."""
        values: FloatArray = getattr(self, self._options.range_by)
        return values

    def assign_ranges(self, bins: Bins, role: str) -> IntArray:
        """Return the index in `bins` of the column `role`: observed, predicted or mean."""
        has_rounding_error = (
            self._options.input_scale != "linear"
            or role == "mean"
            or (role == "predicted" and self._options.predicted_units is not None)
        )
        tolerance = CONVERSION_TOLERANCE if has_rounding_error else 0.0
        return bins.assign_ranges(getattr(self, role), tolerance)

    @cached_property
    def cut_range_indices(self) -> tuple[IntArray, IntArray]:
        """The range of --cuts that holds the observation, and the one that holds the prediction."""
        assert self._options.cuts
        bins = Bins(self._options.cuts)
        return self.assign_ranges(bins, "observed"), self.assign_ranges(bins, "predicted")

    @cached_property
    def zone_index(self) -> IntArray:
        """The zone of --error-grid, as an index into `error_grids.ZONES`."""
        assert self._options.error_grid
        factor = get_glucose_factor(self._options.unit_label)
        grid = ERROR_GRIDS[self._options.error_grid]
        return grid.assign_zones(factor * self.observed, factor * self.predicted)

    @cached_property
    def time(self) -> FloatArray:
        """The --time value where it is finite; dates are in seconds since 1970."""
        return np.where(np.isfinite(self.batch.time), self.batch.time, np.nan)

    @property
    def has_weights(self) -> bool:
        return bool(self._options.weight)

    @cached_property
    def weight(self) -> FloatArray:
        """The case weight, which is 1 without --weight."""
        return self.batch.weight if self.has_weights else np.ones(len(self.batch))

    def compute_error_magnitude(self, basis: Basis) -> FloatArray:
        """Return the absolute error, percent error or log ratio, according to `basis`."""
        if basis == "error":
            return self.absolute_error
        return np.abs(self.percent_error if basis == "percent" else self.log_ratio)
