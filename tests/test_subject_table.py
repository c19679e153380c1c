"""The subjects and models that the tables of subjects and largest errors keep."""

import numpy as np
import polars as pl
from conftest import SAMPLES, analyze

from prederr.report.detail_sections import build_largest_error_blocks, build_subject_blocks
from prederr.report.document import PageLimits
from prederr.report.formatter import OutcomeFormatter


def build_tables(result, max_rows):
    """Return the subject table and the table of largest errors."""
    arguments = OutcomeFormatter(result.outcomes[0]), PageLimits(max_rows=max_rows, width=126)
    return list(build_subject_blocks(*arguments))[-1], next(build_largest_error_blocks(*arguments))


def make_subjects():
    """500 subjects of 4 records, with independent errors for the models a and b."""
    errors = np.random.default_rng(3).normal(size=(2, 2000))
    subjects = np.arange(2000) // 4
    return pl.DataFrame({"subject": subjects, "observed": 0.0, "a": errors[0], "b": errors[1]})


def test_truncated_table_keeps_the_extremes_of_each_model_and_metric():
    frame = make_subjects()
    table, _ = build_tables(analyze(frame, predicted=["a", "b"]), max_rows=60)
    assert table.height == 60
    for model in "ab":
        errors = -frame[model].to_numpy().reshape(-1, 4)
        for scores in ((errors**2).mean(axis=1), errors.mean(axis=1), -errors.mean(axis=1)):
            assert set(map(str, np.argsort(scores)[-3:])) <= set(table.columns[0].cells)


def test_truncated_table_keeps_subjects_that_other_sections_name():
    # Only a finding names the subject 'many', and only a gate names 'few'.
    extra = pl.DataFrame({"subject": ["many"] * 900 + ["few"], "observed": 0.0, "a": 0.1, "b": 0.1})
    frame = pl.concat([make_subjects().cast({"subject": str}), extra])
    result = analyze(frame, predicted=["a", "b"], require="n >= 2 in each subject")
    table, largest_errors = build_tables(result, max_rows=26)
    named_subjects = next(column for column in largest_errors.columns if column.label == "Subject")
    assert {"many", "few", *named_subjects.cells} <= set(table.columns[0].cells)


def test_omitted_names_are_not_embedded_beyond_the_size_limit():
    table, _ = build_tables(analyze(make_subjects(), predicted="a"), max_rows=10)
    assert [(rows.row_count, rows.names) for rows in table.omitted_rows] == [(490, ())]


def test_failing_model_has_detail_among_five_models():
    models = {f"m{n}": pl.col("observed") + offset for n, offset in enumerate([1, 2, 3, 4, 50])}
    frame = pl.read_csv(SAMPLES / "unequal_counts.csv").with_columns(**models)
    result = analyze(frame, predicted=list(models), require="record.mae <= 10")
    table, largest_errors = build_tables(result, max_rows=100)
    assert "m4" in {column.group for column in table.columns}
    assert "m4" in largest_errors.columns[0].cells
