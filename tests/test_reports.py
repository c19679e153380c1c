"""Content, escaping and size of the reports. UPDATE_GOLDEN=1 rewrites the golden files."""

import json
import os
import re
import shutil
from pathlib import Path

import jsonschema
import numpy as np
import polars as pl
import pytest
from conftest import ROOT, SAMPLES, analyze, get_error_message, render_report, run_shell, write_file
from markdown_it import MarkdownIt

from prederr.formatting import format_significant

FULL_ARGUMENTS = (
    "study.csv --units mg/L --predicted base --predicted covariate --cuts 15,25 --by site --key"
    " time --metric mdape --metric loa --within 20% --confidence 95 --require 'counts.used > 9'"
)
GOLDEN_ARGUMENTS = {
    "simple.md": "unequal_counts.csv --units mg/L --format markdown",
    "simple.html": "unequal_counts.csv --units mg/L --format html",
    "simple.txt": "unequal_counts.csv --units mg/L --format terminal",
    "simple.json": "three_ranges.csv --units mg/L --cuts 15,25 --format json",
    "full.md": f"{FULL_ARGUMENTS} --format markdown",
    "full.json": f"{FULL_ARGUMENTS} --format json",
}
MARKUP_NAMES = [
    "<script>alert(1)</script>",
    "a|b\\",
    "*x* _y_ `z`",
    "[l](http://e.test)",
    "&amp; ~~s~~",
    "[/red]\x1b[2J",
    "=1+1",
]


def simulate_records(record_count, subject_count):
    """Return log-normal records with multiplicative errors, assigned to subjects round-robin."""
    rng = np.random.default_rng(1)
    observed = rng.lognormal(3, 0.4, record_count)
    names = "subject-" + pl.Series(np.arange(record_count) % subject_count).cast(pl.String)
    predicted = observed * rng.lognormal(0, 0.2, record_count)
    return pl.DataFrame(
        {
            "subject": names,
            "t": np.arange(record_count),
            "observed": observed,
            "predicted": predicted,
        }
    )


@pytest.mark.parametrize("name", GOLDEN_ARGUMENTS)
def test_output_matches_golden_file(name):
    text = run_shell(f"prederr report {GOLDEN_ARGUMENTS[name]}", cwd=SAMPLES).stdout
    path = ROOT / "tests/golden" / name
    if os.environ.get("UPDATE_GOLDEN"):
        path.write_text(text, encoding="utf-8")
    expected = path.read_text(encoding="utf-8")
    if name.endswith(".json"):
        jsonschema.validate(
            json.loads(text), json.loads((ROOT / "docs/result.schema.json").read_text())
        )
        # The last bits of a logarithm differ between processors.
        text, expected = (
            json.loads(t, parse_float=lambda x: f"{float(x):.9g}") for t in (text, expected)
        )
    assert text == expected


def test_reproduce_command_gives_identical_report():
    shutil.copy(SAMPLES / "study.csv", "-it's.csv")
    options = {"predicted": "base", "cuts": [-1, 15], "missing": -99, "note": "a\tb <b> $HOME ```"}
    text = render_report(analyze("./-it's.csv", units="<u>g", **options))
    command = MarkdownIt().parse(text)[-1].content
    assert run_shell(command).stdout == text


@pytest.mark.parametrize(
    ("value", "digits", "expected"),
    [
        (2e-6, 3, "2.00e-06"),
        (-0.0, 3, "0"),
        (0.8333, 3, "0.833"),
        (99.96, 3, "100"),
        (12345, 3, "12300"),
        (1.5e9, 1, "2e+09"),
        (None, 3, "–"),
        (9.175, 3, "9.18"),
        (19.175 - 10 - 1e-14, 3, "9.18"),
        (-2.675, 3, "-2.68"),
        (9.17499999, 3, "9.17"),
    ],
)
def test_format_significant(value, digits, expected):
    assert format_significant(value, digits) == expected


def test_rounding_noise_is_not_reported_as_bias():
    assert "neither too high nor too low" in repr(analyze("observed,predicted\n0.3,0.2\n2,2.1\n"))


def test_markup_is_escaped_in_terminal_markdown_and_csv():
    pl.DataFrame({"subject": MARKUP_NAMES}).with_columns(observed=1, predicted=3).write_csv("d.csv")
    process = run_shell(
        "prederr report d.csv --units '[mg/L]' -o r.md --export subjects=s.csv --format terminal"
    )
    assert (
        "[mg/L]" in process.stdout and "[/red]" in process.stdout and "\x1b" not in process.stdout
    )
    tokens = (
        MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(Path("r.md").read_text())
    )
    cells = {
        "".join(child.content for child in t.children)
        for t in tokens
        if t.children and all(c.type == "text" for c in t.children)
    }
    assert {name.replace("\x1b", "\\x1b") for name in MARKUP_NAMES} <= cells
    assert "predicted,'=1+1,1,0,-2.0," in Path("s.csv").read_text()


def test_report_states_censoring_and_rules_without_exclusions():
    text = render_report(analyze("observed,predicted\nBLQ,1\n3,1\n", where="predicted > 0"))
    assert "lowest range" in text
    assert re.search(r"filtered +\| does not satisfy --where predicted > 0 +\| +0 \|", text)


def test_markdown_is_truncated_to_size_limit():
    frame = simulate_records(20_000, 5_000)
    models = {f"model {n}": pl.col("predicted") + n for n in range(6)}
    text = render_report(
        analyze(frame.with_columns(**models), predicted=list(models), metric=["mape", "afe", "loa"])
    )
    assert len(text) < 60_000
    assert "of 5,000 subjects" in text and "--export subjects=" in text


@pytest.mark.parametrize(
    ("record_count", "subject_count", "max_bytes"),
    [(1_000, 50, 300_000), (1_000, 1_000, 300_000), (300_000, 30_000, 1_500_000)],
)
def test_html_is_within_size_limit(record_count, subject_count, max_bytes):
    result = analyze(simulate_records(record_count, subject_count), time="t")
    assert len(render_report(result, "r.html").encode()) < max_bytes


@pytest.mark.parametrize(
    "observed",
    [[1], [0, 0], [-5, -5, -7], [*range(1, 20), 1e140], [1e-120, 1, 1e120], [1e15, 1e15 + 1]],
    ids=["one", "zeros", "negative", "outlier", "wide", "large_offset"],
)
def test_chart_coordinates_are_within_viewbox(observed):
    frame = pl.DataFrame({"observed": observed}, {"observed": float}).with_columns(
        subject=pl.lit("x" * 200), predicted=pl.first().reverse(), day=pl.lit("2024-01-31")
    )
    page = render_report(
        analyze(frame, time="day", by="subject", metric="loa", confidence=95), "r.html"
    )
    charts = re.findall(r'viewBox="0 0 (\d+) (\d+)"(.*?)</svg>', page, re.DOTALL)
    assert len(charts) == 13
    for width, height, body in charts:
        points = re.findall(r'(?:M|x=")(-?\d+)(?: |" c?y=")(-?\d+)', body)
        assert points and all(
            0 <= int(x) <= int(width) and 0 <= int(y) <= int(height) for x, y in points
        )


def test_terminal_tables_fit_80_columns():
    lines = run_shell(
        f"prederr report {FULL_ARGUMENTS} --format terminal", cwd=SAMPLES
    ).stdout.splitlines()
    assert max(map(len, lines[:-1])) <= 80
    assert any(re.search(r"\d \([\d.]+ to [\d.]+\)", line) for line in lines)


def test_user_template_extends_built_in_template():
    result = analyze(SAMPLES / "one_subject.csv", templates=ROOT / "docs/examples/letterhead")
    page = render_report(result, "r.html")
    assert "Reviewed by" in page and "3 records" in page and "By subject" in page


@pytest.mark.parametrize(
    "line", ["{% if %}", "{{ report.nothing }}", "{{ 1 / 0 }}", "{% include 'missing' %}"]
)
def test_template_error_names_file_and_line(line):
    write_file(f"valid\n{line}\n", "templates/report.md.j2")
    assert "report.md.j2, line 2" in get_error_message(
        SAMPLES / "one_subject.csv", templates="templates", output=["a.json", "r.md"]
    )
    assert os.listdir() == ["templates"]
