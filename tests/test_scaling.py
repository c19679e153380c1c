"""The code paths that only large inputs reach give the same results as those of small inputs."""

import json

import numpy as np
import polars as pl
import pytest
from conftest import analyze, get_error_message
from polars.testing import assert_frame_equal

from prederr.dataset.record_batch import RecordBatch, concat_batches
from prederr.parsing.label_encoding import LabelEncoder
from prederr.parsing.labels import Notation, normalize_names


def simulate_records(subject_count, time_count):
    rng = np.random.default_rng(0)
    row = np.arange(subject_count * time_count)
    observed = rng.lognormal(3, 0.4, len(row))
    columns = {"subject": row // time_count, "time": row % time_count, "observed": observed}
    return pl.DataFrame(columns | {"predicted": observed * rng.lognormal(0, 0.2, len(row))})


@pytest.mark.parametrize("confidence", [None, 95])
def test_strata_scored_in_slices_equal_strata_scored_at_once(set_limits, confidence):
    # The ranges above 20 are empty, so some slices have no cell.
    options = {
        "by": ["time", "day=3,20,30,40"],
        "metric": "mdape,sd,iqr",
        "within": "20%",
        "confidence": confidence,
    }
    records = simulate_records(12, 7).with_columns(day="time")
    expected = analyze(records, **options).tables["strata"]
    set_limits(BATCH_ROWS=20)
    assert_frame_equal(analyze(records, **options).tables["strata"], expected, rel_tol=1e-12)


def test_history_in_chunks_gives_each_subject_its_own_scale(set_limits):
    set_limits(BATCH_ROWS=7)
    records = simulate_records(6, 6)
    history, data = records.filter(pl.col("time") < 5), records.filter(time=5)
    result = analyze(data, history=history, time="time", metric="mase")
    scales = np.abs(np.diff(history["observed"].to_numpy().reshape(6, 5))).mean(axis=1)
    expected = (data["observed"] - data["predicted"]).abs().to_numpy() / scales
    assert result.tables["subjects"]["mase"].to_list() == pytest.approx(expected)


def test_recurring_labels_keep_their_codes():
    rng = np.random.default_rng(0)
    encoder = LabelEncoder(normalize_names)
    for label_count in (200, 200, 400, 400):
        cells = "S" + pl.Series(rng.integers(label_count, size=5_000)).cast(pl.String)
        cells = cells.scatter([0, 99], None)
        assert encoder.decode_codes(encoder.encode_cells(cells, Notation())).equals(cells)


@pytest.mark.parametrize("row_offsets", [(0, 40_000, 80_000), (0, 0, 40_000)])
def test_concatenation_keeps_zeros_and_row_numbers(row_offsets):
    parts = [np.full(40_000, value) for value in (0.0, -0.0, 2.0)]
    batches = [
        RecordBatch(subject=part.astype(np.int32), observed=part, row_offset=offset)
        for part, offset in zip(parts, row_offsets, strict=True)
    ]
    rows = concat_batches(batches)
    assert rows.observed.tobytes() == np.concatenate(parts).tobytes()
    expected = np.concatenate([offset + np.arange(1, 40_001) for offset in row_offsets])
    assert np.array_equal(rows.get_row_numbers(), expected)


@pytest.mark.parametrize(
    ("last_line", "expected_text"),
    [
        ('{"observed": 3 "predicted": 1}', "line 201: This line is not a complete JSON object"),
        ('{"observed": 3, "predicted": 1', "line 201: This line is not a complete JSON object"),
        ('{"observed": true, "predicted": 1}', "line 201, column 'observed'"),
    ],
)
def test_json_lines_error_in_later_block_has_line_number(set_limits, last_line, expected_text):
    set_limits(BLOCK_BYTES=64)
    lines = [json.dumps({"observed": index + 1, "predicted": index}) for index in range(200)]
    assert expected_text in get_error_message("\n".join([*lines, last_line]))
