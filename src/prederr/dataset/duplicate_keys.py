"""Detect rows with equal keys, and resolve them as --duplicates specifies."""

import numpy as np

from prederr.arrays import BoolArray, IntArray
from prederr.config.options import Options
from prederr.dataset.exclusions import ExclusionReason
from prederr.dataset.record_batch import RecordBatch, Trait
from prederr.dataset.table_stack import TableStack
from prederr.errors import PrederrError
from prederr.formatting import format_count, quote_shell_argument
from prederr.parsing.label_encoding import decode_numeric_keys, find_distinct_codes
lazy from prederr.dataset.key_index import KeyIndex, get_key_columns, has_complete_key

NONMEM_DIGITS = 5
NONMEM_ROUNDING_HINT = (
    "NONMEM prints five digits, and the key appears to be rounded: write the table with"
    " a wider FORMAT, or use a row number as the key."
)


def resolve_duplicate_keys(rows: RecordBatch, stack: TableStack, options: Options) -> None:
    """Exclude, in place, the duplicates in `rows`, which were read from `stack`.

    Raise PrederrError for a duplicate key that `options.duplicates` does not resolve.
    """
    policy = options.duplicates
    is_checked = has_complete_key(rows)
    if stack.mapping.is_data and not stack.mapping.model:
        # A row with neither a key nor an observation is missing data, not a duplicate.
        is_checked |= ~np.isnan(rows.observed)
    is_checked &= rows.exclusion_reason == 0
    roles = stack.identifier_roles
    duplicates, originals = KeyIndex(get_key_columns(rows, roles), is_checked).find_duplicates()
    if policy in ("first", "last"):
        # Rows with a missing key value cannot be attributed to one record.
        is_complete = has_complete_key(rows)[duplicates]
        _keep_one_row(rows, stack, duplicates[is_complete], originals[is_complete], policy)
        duplicates, originals = duplicates[~is_complete], originals[~is_complete]
    if not duplicates.size:
        return
    has_conflict = _find_conflicts(rows, stack, duplicates, originals)
    if policy == "drop" and not has_conflict.any():
        rows.exclusion_reason[duplicates] = ExclusionReason.DUPLICATE
        return

    example = int(has_conflict.argmax()) if policy == "drop" else 0
    duplicate = int(duplicates[example])
    original = int(originals[example])
    message = (
        f"Duplicate key ({stack.format_key(rows, duplicate, roles)}): it also occurs at"
        f" {stack.format_record_location(rows, original)}, with"
        f" {'other' if has_conflict[example] else 'the same'} values. In total, an earlier key"
        f" is repeated in {format_count(len(duplicates), 'row')}."
    )
    hint = _build_hint(rows, stack, duplicate, original, bool(has_conflict[example]))
    raise PrederrError(message, hint, stack.format_record_location(rows, duplicate))


def has_long_numeric_key(rows: RecordBatch, indices: IntArray, min_digits: int) -> bool:
    """Return whether a row at `indices` has a numeric key of `min_digits` or more digits."""
    numbers = np.concatenate([decode_numeric_keys(key[indices]) for key in rows.keys])
    return any(
        abs(number) >= 10 ** (min_digits - 1) or float(f"{number:.{min_digits - 1}g}") != number
        for number in numbers[np.isfinite(numbers)].tolist()
    )


def _keep_one_row(
    rows: RecordBatch, stack: TableStack, duplicates: IntArray, originals: IntArray, policy: str
) -> None:
    """Exclude all but the "first" or "last" (`policy`) of the rows with each repeated key.

    `originals` holds the first row with the key of each of `duplicates`. Rows are ordered by time,
    if they have one, and then by index.
    """
    if not duplicates.size:
        return
    distinct_originals = find_distinct_codes(originals).astype(np.uint32)
    members = np.concatenate([distinct_originals, duplicates])
    groups = np.concatenate([distinct_originals, originals])
    if len(rows.time) and (lacks_time := np.isnan(rows.time[members])).any():
        index = int(members[lacks_time].min())
        message = (
            f"The key ({stack.format_key(rows, index, stack.identifier_roles)}) is repeated, and"
            f" this row has no --time value, so --duplicates {policy} cannot order it."
        )
        hint = "Fill in the time, or omit --time to use the file order."
        raise PrederrError(message, hint, stack.format_record_location(rows, index))
    rows.exclusion_reason[members] = ExclusionReason.DUPLICATE
    select_extreme = np.minimum if policy == "first" else np.maximum
    for order in (*rows.get_columns("time"), np.arange(len(rows), dtype=np.uint32)):
        ranks = order[members]
        extreme_ranks = np.empty_like(order)
        extreme_ranks[groups] = ranks
        select_extreme.at(extreme_ranks, groups, ranks)
        is_extreme = ranks == extreme_ranks[groups]
        members, groups = members[is_extreme], groups[is_extreme]
    rows.exclusion_reason[members] = ExclusionReason.NONE


def _find_conflicts(
    rows: RecordBatch, stack: TableStack, duplicates: IntArray, originals: IntArray
) -> BoolArray:
    """Return whether each row in `duplicates` differs from its original in a compared role."""
    differences = [
        stack.encoders.find_differences(role, index, column[duplicates], column[originals])
        for role, index, column in rows.iter_columns(Trait.COMPARED)
    ]
    return np.asarray(np.any(differences, axis=0))


def _build_hint(
    rows: RecordBatch, stack: TableStack, duplicate: int, original: int, has_conflict: bool
) -> str:
    """Return the remedies for the rows at `duplicate` and `original`, which have equal keys."""
    mapped = stack.get_table(int(rows.get_row_numbers()[duplicate]))
    original_table = stack.get_table(int(rows.get_row_numbers()[original]))
    mapping = mapped.mapping
    hints = ["If these are different records, add another --key column that distinguishes them."]
    if mapped.table.is_nonmem and has_long_numeric_key(rows, np.array([duplicate]), NONMEM_DIGITS):
        hints.insert(0, NONMEM_ROUNDING_HINT)
    if not has_conflict:
        hints.append("If they are exact duplicates, --duplicates drop keeps the first.")
    elif mapping.is_data and mapped is not original_table:
        hints.append("If each file holds one model, give each with --predictions.")
    elif mapping.is_data and mapping.model_candidates and not mapping.model:
        flag = f"--model-column {quote_shell_argument(mapping.model_candidates[0].name)}"
        hints.append(f"If they are different models' rows, add {flag}.")
    if has_conflict and has_complete_key(rows)[duplicate]:
        hints.append("To keep one row per key, add --duplicates first or --duplicates last.")
    return " ".join(hints)
