"""Match labels such as Total, Mean and SD with the statistics of the unlabelled rows.

The statistics come from the first parse, so a label never causes a second read.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from prederr.arrays import BoolArray, FloatArray
from prederr.parsing.numbers import estimate_rounding_errors
from prederr.readers.row_scan import TextPattern

_MEAN = r"(?:overall )?(?:mean|average)|avg|overall|mittelwert|moyenne"
_SUM = r"(?:(?:grand|sub|overall)[ -]?)?totals?|total g[eé]n[eé]ral|sum|gesamt\w*|summe|totaal|合計"
_SD = r"s\.?d|std|st(?:d|andard)?[ ._]*dev(?:iation)?(?:\.[sp])?"
_WORD = r"(?i)(?:^|\s)(?:{})(?:$|[\s:(.])"
_WHOLE_CELL = r"(?i)^(?:{})\s*(?:\(.*\))?\s*[:.]?$"
CANDIDATE_LABEL = TextPattern(
    _WORD.format(f"{_MEAN}|{_SUM}|{_SD}|median|all|somme|summa|totale?s?"), "admt"
)
# A label that is not also the name of a state, a firm or a river.
UNAMBIGUOUS_LABEL = _WHOLE_CELL.format(
    r"(?:overall )?(?:mean|average)|overall|median|mittelwert|moyenne"
    r"|(?:grand|sub|overall)[ -]?totals?|total g[eé]n[eé]ral|st(?:d|andard)?[ ._]*dev\S*"
)
# A spreadsheet sums unrounded values, but exports rounded ones.
_SUM_RELATIVE_TOLERANCE = 0.001
# A value of fewer units of its last digit often equals a mean or an SD by chance. Below the last
# unlabelled row, the position is evidence too.
_MIN_LAST_DIGIT_UNITS = 100
_MIN_LAST_DIGIT_UNITS_IN_FOOTER = 8
# Of the labels in one column of a batch, this many are kept at each end.
_MAX_EDGE_LABELS = 200


class ColumnLabels(NamedTuple):
    """The candidate labels in one text column of a batch.

    Moments are arrays of the count, the sum and the sum of squares (axis 0) of each value column
    (axis 1). They cover the rows without a label in this text column.
    """

    # The columns `row_index`, `text`, `has_subject` and `is_included`.
    labels: pl.DataFrame
    # The labelled rows that are neither filtered nor doses, including those that `labels` omits.
    included_count: int
    # A (value column, label) array.
    values: FloatArray
    # For each label (axis 2), the moments of the rows between the previous label and this one.
    section_moments: FloatArray
    # The moments of the rows below the last label.
    trailing_moments: FloatArray
    total_moments: FloatArray


def summarize_labels(labels: pl.DataFrame, values: FloatArray) -> ColumnLabels:
    """Return the `labels` of one column with the moments of the (value column, row) `values`."""
    rows = labels["row_index"].to_numpy()
    is_summed = np.isfinite(values)
    is_summed[:, rows] = False
    summed = np.where(is_summed, values, 0)
    # Each section starts at a label, whose own values are 0 by now.
    moments = np.pad(np.array([is_summed, summed, summed**2]), ((0, 0), (0, 0), (1, 0)))
    sections = np.add.reduceat(moments, np.append(0, rows + 1), axis=2)
    indices = np.arange(len(rows))
    kept = np.flatnonzero((indices < _MAX_EDGE_LABELS) | (indices[::-1] < _MAX_EDGE_LABELS))
    return ColumnLabels(
        labels=labels[kept].with_columns(pl.col("text").str.strip_chars()),
        included_count=int(labels["is_included"].sum()),
        values=values[:, rows[kept]],
        section_moments=sections[:, :, kept],
        trailing_moments=sections[:, :, -1].copy(),
        total_moments=sections.sum(axis=2),
    )


def merge_labels(batches: Sequence[ColumnLabels | FloatArray]) -> ColumnLabels:
    """Concatenate `batches`, in which a batch without labels is represented by its moments."""
    labelled = []
    trailing = total = np.zeros(())
    for batch in batches:
        if isinstance(batch, ColumnLabels):
            sections = batch.section_moments.copy()
            sections[:, :, 0] += trailing
            labelled.append(batch._replace(section_moments=sections))
            trailing = batch.trailing_moments
            total = total + batch.total_moments
        else:
            trailing = trailing + batch
            total = total + batch
    return ColumnLabels(
        labels=pl.concat(batch.labels for batch in labelled),
        included_count=sum(batch.included_count for batch in labelled),
        values=np.hstack([batch.values for batch in labelled]),
        section_moments=np.concatenate([batch.section_moments for batch in labelled], axis=2),
        trailing_moments=trailing,
        total_moments=total,
    )


def iter_statistic_matches(column: ColumnLabels) -> Iterator[BoolArray]:
    """Yield (value column, label) masks of the values that equal a statistic their label names.

    The statistic is over all unlabelled rows, or over those since the previous label.
    """
    values = column.values
    rounding_errors = estimate_rounding_errors(values) * 1.001
    rows_above = column.section_moments[0].cumsum(axis=1)
    is_footer = rows_above == column.total_moments[0][:, None]
    min_units = np.where(is_footer, _MIN_LAST_DIGIT_UNITS_IN_FOOTER, _MIN_LAST_DIGIT_UNITS)
    is_precise = np.abs(values) > 2 * (min_units - 0.5) * rounding_errors
    text = column.labels["text"]
    is_mean, is_sd, is_median = (
        text.str.contains(_WORD.format(words)).to_numpy() for words in (_MEAN, _SD, "median")
    )
    is_sum = ~(is_mean | is_sd | is_median) | text.str.contains("(?i)overall").to_numpy()
    sum_tolerance = np.maximum(rounding_errors, _SUM_RELATIVE_TOLERANCE * np.abs(values))
    for count, total, square_sum in (column.section_moments, column.total_moments[:, :, None]):
        yield is_sum & (np.abs(values - total) <= sum_tolerance) & (values != 0)
        mean = total / np.where(count > 1, count, np.nan)
        # The Total row of a pivot table of means holds a mean.
        yield (np.abs(values - mean) <= rounding_errors) & (is_mean | (is_sum & is_precise))
        for divisor in (count, count - 1):
            sd = np.sqrt((square_sum - total * mean) / divisor)
            yield is_sd & is_precise & (np.abs(values - sd) <= rounding_errors)

    count, total, _ = column.total_moments[:, :, None]
    # A total that is out of date, or that covers rows which the file omits.
    is_plain_total = text.str.contains(_WHOLE_CELL.format(_SUM)) & text.is_unique()
    yield is_plain_total.to_numpy() & (values >= 0.95 * total) & (total > 0) & (count > 2)
    # Adjacent totals, such as one per model. Total cholesterol is also a sum, but is not adjacent.
    rows = column.labels["row_index"].to_numpy()
    if rows[-1] - rows[0] < len(rows):
        label_sum = np.nansum(values, axis=1, keepdims=True)
        yield is_sum & np.isclose(label_sum, total, rtol=1e-9, atol=0) & (total != 0)
