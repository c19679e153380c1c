"""Detect two groups of records (files, or levels of a column) that hold the same observations.

Counts and scores recur in any two groups, so a recurrence matters only if chance cannot explain it.
docs/input.md states the rule.
"""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import polars as pl

from prederr.arrays import BoolArray, FloatArray, IntArray
from prederr.dataset.record_batch import RecordBatch
from prederr.dataset.store import RecordStore
from prederr.parsing.label_encoding import find_distinct_codes
lazy from prederr.dataset.key_index import hash_columns

# Larger inputs are sampled down to about this many records.
_SAMPLE_SIZE = 50_000
# The number of leading records of each group that are compared in order.
_HEAD_LENGTH = 200
_MAX_CANDIDATE_PAIRS = 20
_MIN_LINKED_PROPORTION = 0.25
# Thresholds for the bound on the probability that some two independent groups match. The name of
# a model column is evidence in itself.
_FILE_SIGNIFICANCE_LEVEL = 0.01
_MODEL_SIGNIFICANCE_LEVEL = 0.02
# Equal sequences of distinct values are rare even among small integers, so their rounding rate is
# limited to this.
_MAX_SEQUENCE_ROUNDING_RATE = 0.09
# Bounds the probability that a frequent value is equally frequent in two groups. Stratified folds
# have equal counts by design, and this value accepts them up to 7 classes.
_MAX_EQUAL_COUNT_PROBABILITY = 0.55
_MAX_DECIMALS = 6

# Returns the group of each record. The indices must not depend on thread timing.
type GroupGetter = Callable[[RecordBatch], IntArray]


class RepeatedGroup(NamedTuple):
    """Most observations of `group` recur in the group `original`."""

    group: int
    original: int


def hash_observations(batch: RecordBatch) -> IntArray:
    """Return a hash of the subject, time and observed value of each record in `batch`."""
    return hash_columns([batch.subject, batch.observed, *batch.get_columns("time")])


def make_level_getter(store: RecordStore, marker_index: int, order: IntArray) -> GroupGetter:
    """Return a function that gives the rank of each record's level of one marker column.

    `order` sorts the distinct codes of that column in `store` by their labels.
    """

    def find_codes(batch: RecordBatch) -> IntArray:
        return find_distinct_codes(batch.markers[marker_index])

    codes = np.unique(np.concatenate(list(store.map_batches(find_codes))))
    ranks = rank_codes(codes[order])
    return lambda batch: ranks[batch.markers[marker_index]]


def rank_codes(sorted_codes: IntArray) -> IntArray:
    """Return an array that maps each of `sorted_codes` to its index."""
    ranks = np.zeros(int(sorted_codes.max()) + 1, np.int32)
    ranks[sorted_codes] = np.arange(len(sorted_codes))
    return ranks


def find_repeated_group(
    store: RecordStore,
    get_groups: GroupGetter,
    *,
    subject_indices: IntArray | None,
    has_origin: bool,
    is_model: bool,
) -> RepeatedGroup | None:
    """Return a group in `store` most of whose observations recur in another group, or None.

    `subject_indices` maps subject codes, which depend on thread timing, to reproducible indices.
    If `has_origin` is true, the last key is --origin, under which an observation may recur.
    `is_model` is true if the groups are levels of a column named like a model, which is evidence
    in itself, and false for files.
    """
    is_identified = subject_indices is not None or len(next(iter(store)).time) > 0
    max_hash = np.iinfo(np.uint64).max // max(store.record_count // _SAMPLE_SIZE, 1)
    samples_contexts = is_identified and store.record_count >= 2 * _SAMPLE_SIZE

    def sample_batch(batch: RecordBatch) -> _Samples:
        subjects = batch.subject if subject_indices is None else subject_indices[batch.subject]
        contexts = hash_columns([subjects, *batch.get_columns("time")])
        is_context_sampled = (contexts <= max_hash) & samples_contexts
        if has_origin:
            contexts = hash_columns([contexts, batch.keys[-1]])
        columns = {"group": get_groups(batch), "context": contexts, "value": batch.observed}
        records = pl.DataFrame(columns)
        return _Samples(
            head=records.group_by("group").head(_HEAD_LENGTH),
            by_value=records.filter(hash_columns([batch.observed]) <= max_hash),
            by_context=records.filter(is_context_sampled),
        )

    samples = _count_samples(store.map_batches(sample_batch))
    significance_level = _MODEL_SIGNIFICANCE_LEVEL if is_model else _FILE_SIGNIFICANCE_LEVEL
    for counts in samples:
        pair_count = math.comb(counts["group"].n_unique(), 2)
        if not pair_count:
            continue
        for pair in _iter_candidate_pairs(counts):
            group, original = (counts.filter(group=index) for index in pair)
            p_value = _test_recurrence(
                group,
                original,
                is_sequence=counts is samples.head,
                is_conclusive=is_model and is_identified,
            )
            is_significant = p_value * pair_count < significance_level
            if is_significant and not _are_standards(group, original, is_model):
                return pair
    return None


class _Samples(NamedTuple):
    """Tables of (`group`, `context`, `value`), with a `record_count` once they are counted.

    `context` is a hash of the subject, the time and the origin. A sample has an observation in all
    groups or in none.
    """

    # The first records of each group. Their `context` includes their index in the group.
    head: pl.DataFrame
    # All records with certain values, which suits continuous data.
    by_value: pl.DataFrame
    # All records with certain contexts, which suits discrete data.
    by_context: pl.DataFrame


def _count_samples(batches: Iterable[_Samples]) -> _Samples:
    """Merge the sampled records of `batches`, which are in input order, and count them."""
    head, by_value, by_context = map(pl.concat, zip(*batches, strict=True))
    head = head.with_columns(index=pl.int_range(pl.len()).over("group"))
    head = head.filter(pl.col("index") < _HEAD_LENGTH)
    head = head.with_columns(context=pl.struct("context", "index").hash())
    return _Samples(
        *(
            sample.group_by("group", "context", "value").len("record_count")
            for sample in (head, by_value, by_context)
        )
    )


def _iter_candidate_pairs(counts: pl.DataFrame) -> Iterator[RepeatedGroup]:
    """Yield the pairs of groups in `counts` that share the largest proportion of observations.

    To take linear time, an observation links each of its groups only to the largest of them, and a
    group is otherwise paired only with an identical one.
    """
    observation = pl.struct("context", "value", "record_count").hash()
    groups = counts.group_by("group").agg(
        size=pl.col("record_count").sum(), signature=observation.bitwise_xor()
    )
    groups = groups.sort("size", "group", descending=[True, False])
    identical = groups.select("group", original=pl.col("group").first().over("signature"))
    linked = (
        groups.join(counts, "group", maintain_order="left")
        .with_columns(original=pl.col("group").first().over("context", "value"))
        .group_by("group", "original")
        .agg(proportion=pl.col("record_count").sum() / pl.col("size").first())
        .filter(pl.col("proportion") > _MIN_LINKED_PROPORTION)
        .sort("proportion", "group", "original", descending=[True, False, False])
    )
    pairs = pl.concat([identical, linked.drop("proportion")]).unique(maintain_order=True)
    pairs = pairs.filter(pl.col("group") != pl.col("original")).head(_MAX_CANDIDATE_PAIRS)
    return map(RepeatedGroup._make, pairs.rows())


def _test_recurrence(
    group: pl.DataFrame, original: pl.DataFrame, *, is_sequence: bool, is_conclusive: bool
) -> float:
    """Return the p-value of the recurrence of the observations `group` in `original`.

    `is_sequence` is true if they are compared in order. `is_conclusive` is true if one equal
    observation is evidence, however it is rounded, because its subject or time is equal too.
    """
    rounding_rate = 0.0
    if not is_conclusive:
        rounding_rate = _estimate_rounding_rate(np.append(group["value"], original["value"]))
    if is_sequence:
        rounding_rate = min(rounding_rate, _MAX_SEQUENCE_ROUNDING_RATE)
    matches = _match_observations(group, original, rounding_rate)
    # Sorted groups agree at most indices by chance, but not at all of them.
    min_match_count = max(len(matches) if is_sequence else 0, 1 if is_conclusive else 2)
    return _compute_p_value(matches) if matches["is_match"].sum() >= min_match_count else 1


def _match_observations(
    group: pl.DataFrame, original: pl.DataFrame, rounding_rate: float
) -> pl.DataFrame:
    """Return the `record_count`, `is_match` and `probability` of each observation in `group`.

    It matches if `original` has it equally often, or as many times more often as `original` is
    larger. `probability` estimates the chance of that in independent groups, from the ties within
    each group, and at least from `rounding_rate`.
    """
    size_ratio = round(int(original["record_count"].sum()) / int(group["record_count"].sum()))
    count_ratio = pl.col("record_count_right") / pl.col("record_count")
    both = pl.concat([group, original])
    tie_count = pl.col("record_count").sum() - pl.col("group").n_unique()
    ties = both.group_by("value").agg(tie_rate=tie_count / both["record_count"].sum())
    attempts = original.group_by("context").agg(attempt_count=pl.col("record_count").sum())
    rate = pl.col("tie_rate").clip(lower_bound=rounding_rate)
    probability = 1 - (1 - rate) ** pl.col("attempt_count").fill_null(0)
    return (
        group.join(original, ["context", "value"], "left")
        .join(ties, "value")
        .join(attempts, "context", "left")
        .select(
            "record_count",
            is_match=count_ratio.is_in([1.0, float(size_ratio)]).fill_null(False),
            probability=probability.clip(upper_bound=rate.clip(_MAX_EQUAL_COUNT_PROBABILITY)),
        )
    )


def _estimate_rounding_rate(values: FloatArray) -> float:
    """Return the probability that two draws are equal, given the range and step of `values`."""
    for decimals in range(_MAX_DECIMALS + 1):
        if (values.round(decimals) == values).all():
            units = (values * 10**decimals).round()
            # Prices such as 19.99 and 49.99 are one unit below multiples of a larger step.
            step = max(math.gcd(*(int(unit) + 1 for unit in np.unique(units))), 1)
            return float(1 / (np.ptp(units) / step + 1))
    return 0


def _compute_p_value(matches: pl.DataFrame) -> float:
    """Return an upper bound on the probability that independent groups give `matches`.

    The result is 1 unless most records match, and most of those that chance does not account for.
    """
    match_rate = float(matches["is_match"].to_numpy().mean())
    chance_rate = math.fsum(matches["probability"]) / len(matches)
    matched_count = matches.filter("is_match")["record_count"].sum()
    if 2 * matched_count <= matches["record_count"].sum() or 2 * match_rate <= 1 + chance_rate:
        return 1
    # The Chernoff bound on the upper tail of a sum of independent Bernoulli variables.
    bound = (chance_rate / match_rate) ** match_rate
    if match_rate < 1:
        bound *= ((1 - chance_rate) / (1 - match_rate)) ** (1 - match_rate)
    return float(bound ** len(matches))


def _are_standards(group: pl.DataFrame, original: pl.DataFrame, is_model: bool) -> bool:
    """Return whether the values that `group` and `original` share look like calibration standards.

    Those are round. Either each group also has samples of its own, which are not round, or the
    groups are files and the values form a dilution series: 1, 2, 5, 10, 20.
    """
    left, right = (counts["value"].to_numpy() for counts in (group, original))
    shared = np.intersect1d(left, right)
    if not _is_round(shared).all():
        return False
    if not _is_round(left).all() and not _is_round(right).all():
        return True
    levels = shared[shared > 0]
    if is_model or len(shared) < 3 or len(levels) < 2:
        return False
    dilution_factor = (levels[-1] / levels[0]) ** (1 / (len(levels) - 1))
    return bool(dilution_factor > 1.99 and dilution_factor ** (len(shared) - 1) > 9.99)


def _is_round(values: FloatArray) -> BoolArray:
    """Return where `values` have at most two significant digits, or are halvings such as 3.125."""
    multiples = np.abs(np.outer(values, [1, 16]))
    exponents = np.floor(np.log10(np.where(multiples > 0, multiples, 1)))
    digits = multiples / 10**exponents * [10, 1]
    return np.asarray((np.abs(digits - digits.round()) < 1e-9).any(axis=1))
