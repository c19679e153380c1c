"""The Python API: inputs, the result object, typed keywords and error messages."""

import doctest
import pickle
import sys
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from conftest import ROOT, analyze, get_column, get_overall_row, run_shell

import prederr
from prederr import api
from prederr.config.keyword_syntax import replace_flags_with_keywords
from prederr.config.keywords import Keywords
from prederr.config.options import OPTIONS

COLUMNS = {"k": [1, 2], "observed": [10.0, 20.0], "predicted": [9.0, 18.0]}


@pytest.mark.parametrize("make_frame", [dict, pa.table, pl.DataFrame, pd.DataFrame, pl.LazyFrame])
def test_every_frame_type_serves_as_data_and_as_predictions(make_frame):
    frame = make_frame(COLUMNS)
    assert get_overall_row(analyze(frame))["bias"] == 1.5
    data = {"k": [2, 1], "observed": [21, 10]}
    for predictions in (frame, [frame], {"new": frame}):
        assert get_overall_row(analyze(data, predictions=predictions, key="k"))["bias"] == 2


def test_a_history_frame_scales_the_errors():
    history = {"t": [1, 2, 3], "observed": [10, 14, 12]}
    data = {"t": [4, 5], "observed": [15, 16], "predicted": [12, 10]}
    assert get_overall_row(analyze(data, time="t", history=history, metric="mase"))["mase"] == 1.5


def test_a_result_serves_as_a_baseline():
    worse = COLUMNS | {"predicted": [7.0, 17.0]}
    result = analyze(worse, baseline=analyze(COLUMNS), require="record.mae <= baseline")
    assert result.tables["gates"].select("value", "limit", "passed").rows() == [(3, 1.5, False)]


def test_a_failed_result_raises_and_has_no_truth_value():
    result = analyze(COLUMNS, require=["record.mae <= 1", "record.mae <= 2"])
    assert repr(result).startswith("FAILED")
    with pytest.raises(TypeError, match=r"\.passed"):
        bool(result)
    with pytest.raises(prederr.GateError, match=r"record\.mae <= 1") as caught:
        result.raise_for_gates()
    assert isinstance(caught.value, AssertionError)
    passing = analyze(COLUMNS, require="record.mae <= 2")
    assert passing.raise_for_gates() is None and repr(passing).startswith("PASSED")


def test_write_chooses_junit_for_xml():
    analyze(COLUMNS, require="record.mae <= 1").write("gates.xml")
    assert len(ElementTree.parse("gates.xml").findall(".//failure")) == 1


def test_records_equal_the_export_also_after_pickling():
    result = analyze(COLUMNS, export="records=r.parquet")
    assert result.records["error"].to_list() == [1, 2]
    assert pickle.loads(pickle.dumps(result)).records.equals(pl.read_parquet("r.parquet"))


@pytest.mark.parametrize("make_frame", [dict, pa.table, pl.DataFrame, pd.DataFrame])
def test_changing_the_arrays_afterwards_does_not_change_the_result(make_frame):
    observed = np.array([10.0, 20.0])
    result = analyze(make_frame({"observed": observed, "predicted": np.array([9.0, 18.0])}))
    observed[:] = 0
    assert (
        result.records["error"].to_list() == get_column(result, "largest", "error")[::-1] == [1, 2]
    )


def test_errors_name_keywords():
    with pytest.raises(prederr.PrederrError, match=r"^range_by: .*'middle'"):
        analyze(COLUMNS, range_by="middle")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Add --allow missing-codes.", "Add allow='missing-codes'."),
        ("If so, add --missing=-9999. If not", "If so, add missing=-9999. If not"),
        ("Use --where 'DV != 0' or --lloq.", "Use where='DV != 0' or lloq."),
        ("Add --model-column method, and", "Add model_column='method', and"),
        ("Add --key with the column", "Add key with the column"),
        ("Use --cuts or --quantiles instead.", "Use cuts or quantiles instead."),
        ("Add '--units=a b=TEXT', or", "Add units='a b=TEXT', or"),
        ("The cell '--where' is text", "The cell '--where' is text"),
        ("Try: prederr report d.csv --key t", "Try: prederr report d.csv --key t"),
    ],
)
def test_flags_become_keywords(text, expected):
    assert replace_flags_with_keywords(text) == expected


def test_the_typed_keywords_are_current():
    assert list(Keywords.__annotations__) == list(OPTIONS)
    generated = run_shell(f"{sys.executable} {ROOT}/scripts/keywords.py").stdout
    stored = Path(sys.modules[Keywords.__module__].__file__).read_text("utf-8")
    assert remove_formatting(generated) == remove_formatting(stored), "run: make docs"


def remove_formatting(source):
    """Return `source` without the characters that the code formatter may change."""
    return "".join(character for character in source if character not in " \n'\"(),")


def test_the_docstring_example_runs():
    results = doctest.testmod(api)
    assert results.attempted and not results.failed
