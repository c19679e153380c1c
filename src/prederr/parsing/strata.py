"""Encode the strata of one --by: a column's values, ranges or periods, or crossed columns."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from prederr import limits
from prederr.arrays import BoolArray, IntArray
from prederr.binning import Bins
from prederr.config.converters import Cut
from prederr.errors import PrederrError
from prederr.formatting import NO_VALUE, quote_value
from prederr.parsing.cells import CellReader, ColumnRef
from prederr.parsing.label_encoding import (
    CombinationEncoder,
    LabelEncoder,
    Levels,
    find_distinct_codes,
)
from prederr.parsing.labels import (
    ZERO_PADDED_PATTERN,
    Notation,
    join_names,
    normalize_labels,
    normalize_names,
    normalize_values,
    set_null,
    sort_naturally,
)
from prederr.parsing.numbers import is_missing_token


class _CategoricalFactor:
    """A column with one level per distinct value, or per calendar `period` if one is given.

    If `is_subject` is true, the levels are the subject names.
    """

    def __init__(self, is_subject: bool, period: str | None = None) -> None:
        self._encoder = LabelEncoder(normalize_names if is_subject else normalize_labels)
        self._is_subject = is_subject
        self._period = period
        self._has_dates = False
        # The ordered categories of each table that has them.
        self._categories_by_table: dict[str, pl.Series] = {}

    def encode_column(self, reader: CellReader, column: ColumnRef) -> IntArray:
        """Return the label code of each cell of `column`; 0 if it is missing or inactive."""
        if self._period:
            cells = reader.read_periods(column, self._period)
        else:
            cells = reader.read_series(column)
        if reader.is_date_column(column):
            self._has_dates = True
        elif (categories := reader.get_categories(column)) is not None:
            self._categories_by_table[reader.table_name] = categories
        cells = set_null(cells, pl.Series(~reader.is_active))
        return self._encoder.encode_cells(cells, reader.notation, origin=reader.table_name)

    def get_levels(self, used_codes: IntArray) -> Levels:
        """Return the levels of `used_codes` in the order of their categories, or natural order."""
        names = self._encoder.get_labels() if self._is_subject else self._merge_equal_numbers()
        # Among numbers or dates, NA is a missing value. In a text column it may be a name.
        is_missing = is_missing_token(names)
        values = names.filter(~is_missing)
        is_numeric = not values.cast(pl.Float64, strict=False).has_nulls()
        is_temporal = self._has_dates and values.str.contains(r"^\d{4}(?:-|$)").all()
        if is_numeric or is_temporal:
            names = set_null(names, is_missing)
        used_names = names.gather(used_codes).unique()
        if is_temporal:
            sorted_names = used_names.sort(nulls_last=True)
        else:
            sorted_names = self._sort_by_category(sort_naturally(used_names)["name"])
        index_by_name = {name: index for index, name in enumerate(sorted_names)}
        index_by_code = np.array([index_by_name.get(name, 0) for name in names], np.int32)
        is_identifier = self._is_subject or values.str.contains(ZERO_PADDED_PATTERN).any()
        is_quantity = is_numeric and not is_identifier and not self._categories_by_table
        return Levels(sorted_names, index_by_code, is_ordered=is_temporal or is_quantity)

    def _sort_by_category(self, names: pl.Series) -> pl.Series:
        """Return `names` in the order of the ordered categories, followed by any other names."""
        ranks: dict[str, int] = {}
        for _, categories in sorted(self._categories_by_table.items()):
            for label in normalize_labels(categories, Notation()).drop_nulls():
                ranks.setdefault(label, len(ranks))
        return pl.Series(
            sorted(names, key=lambda name: ranks.get(name, len(ranks))), dtype=pl.String
        )

    def _merge_equal_numbers(self) -> pl.Series:
        """Return the labels indexed by code, with one label per value unless a file has several.

        That label has no trailing zeros, as in 0.5, but keeps any leading zeros, as in 02134.
        """
        labels = self._encoder.get_labels()
        values = normalize_values(labels, Notation())
        ambiguous_values: set[str] = set()
        for _, _, codes in self._encoder.get_raw_labels():
            file_values = values.gather(np.unique(codes))
            ambiguous_values.update(file_values.filter(file_values.is_duplicated()))
        is_padded = labels.str.contains(ZERO_PADDED_PATTERN)
        padded_labels = sorted(zip(values.filter(is_padded), labels.filter(is_padded), strict=True))
        merged = values.replace(dict(padded_labels))
        return labels.zip_with(values.is_in(list(ambiguous_values)).fill_null(False), merged)


class _BinnedFactor:
    """A numeric column with one level per range between `cuts`."""

    def __init__(self, cuts: Sequence[Cut]) -> None:
        self._bins = Bins(cuts)

    def encode_column(self, reader: CellReader, column: ColumnRef) -> IntArray:
        """Return the range of each cell of `column`, from 1; 0 if it is missing or inactive."""
        values = reader.read_numbers(column)
        has_value = reader.is_active & ~np.isnan(values)
        return (self._bins.assign_ranges(values).astype(np.int32) + 1) * has_value

    def get_levels(self, used_codes: IntArray) -> Levels:
        """Return every range, including empty ones, then a null level if `used_codes` has 0."""
        labels: list[str | None] = [*self._bins.format_labels()]
        index_by_code = np.array([len(labels), *range(len(labels))], np.int32)
        names = pl.Series([*labels, None] if 0 in used_codes else labels)
        return Levels(names, index_by_code, is_ordered=True)


class StratumEncoder:
    """Encodes the strata that crossing `columns` defines. `cuts` or `period` groups the last."""

    def __init__(
        self,
        columns: Sequence[ColumnRef],
        cuts: Sequence[Cut],
        subject_columns: Sequence[ColumnRef],
        period: str | None = None,
    ) -> None:
        self.name = ":".join(column.name for column in columns)
        self._factors: list[_CategoricalFactor | _BinnedFactor] = [
            _CategoricalFactor(column in subject_columns) for column in columns
        ]
        if cuts:
            self._factors[-1] = _BinnedFactor(cuts)
        elif period:
            self._factors[-1] = _CategoricalFactor(is_subject=False, period=period)
        self._combinations = CombinationEncoder(len(columns))

    def encode_columns(self, reader: CellReader, columns: Sequence[ColumnRef]) -> IntArray:
        """Return the stratum code of each row of `columns`.

        Inactive rows (filtered rows and doses) get code 0, so they create no stratum.
        """
        return self.combine_factors(
            [self.encode_factor(index, reader, column) for index, column in enumerate(columns)]
        )

    def encode_factor(self, index: int, reader: CellReader, column: ColumnRef) -> IntArray:
        """Return the code of each row of `column`, which is the crossed column at `index`."""
        return self._factors[index].encode_column(reader, column)

    def combine_factors(self, components: Sequence[IntArray]) -> IntArray:
        """Return the stratum code of each row, given the `components` from `encode_factor`."""
        codes = self._combinations.encode_columns(components)
        self._validate_level_count(int(np.count_nonzero(find_distinct_codes(codes))))
        return codes

    def get_levels(self, used_codes: IntArray) -> Levels:
        """Return the levels of `used_codes`, the distinct stratum codes of one outcome."""
        if len(self._factors) == 1:
            levels = self._factors[0].get_levels(used_codes)
        else:
            levels = self._get_crossed_levels(used_codes)
        self._validate_level_count(levels.names.count())
        return levels

    def find_differences(self, left: IntArray, right: IntArray) -> BoolArray:
        """Return a mask of the rows where the codes `left` and `right` have different levels."""
        differs = left != right
        if differs.any():
            # Two codes can share a level, as 0.5 and 0.50 from different files do.
            levels = self.get_levels(find_distinct_codes(np.concatenate([left, right])))
            differs = levels.get_indices(left) != levels.get_indices(right)
        return np.asarray(differs)

    def _get_crossed_levels(self, used_codes: IntArray) -> Levels:
        """Return one level, named as in "A:1", per combination of factor levels in `used_codes`."""
        components = self._combinations.get_component_codes()
        factor_names = []
        factor_indices = []
        for factor, codes in zip(self._factors, components, strict=True):
            levels = factor.get_levels(codes[used_codes])
            factor_names.append(levels.names.fill_null(NO_VALUE))
            factor_indices.append(levels.get_indices(codes[used_codes]))
        combinations, level_indices = np.unique(factor_indices, axis=1, return_inverse=True)
        name_columns = [
            names.gather(indices) for names, indices in zip(factor_names, combinations, strict=True)
        ]
        index_by_code = np.zeros(len(components[0]), np.int32)
        index_by_code[used_codes] = level_indices
        return Levels(join_names(name_columns, ":"), index_by_code)

    def _validate_level_count(self, level_count: int) -> None:
        """Raise `PrederrError` if `level_count` exceeds `limits.MAX_GROUPS`."""
        if level_count > limits.MAX_GROUPS:
            message = (
                f"The number of levels of {quote_value(self.name)} exceeds the limit of"
                f" {limits.MAX_GROUPS:,}."
            )
            hint = (
                "Group numbers by cuts, as in --by COL=12,24, and dates by a period, as in --by"
                " COL=month, or name a column with fewer values."
            )
            raise PrederrError(message, hint, option="by")
