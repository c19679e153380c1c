"""Word output, figure files, section selection, the records export, and table layout."""

import re
import shlex
import shutil
import zipfile
from functools import partial
from pathlib import Path
from unittest.mock import Mock
from urllib.parse import unquote
from xml.etree import ElementTree

import docx
import numpy as np
import polars as pl
import pytest
from conftest import ROOT, SAMPLES, analyze, get_error_message, render_report, run_shell, write_file
from markdown_it import MarkdownIt

from prederr.report import builder
from prederr.report.document import Column, Table, TableCell
from prederr.report.table_layout import fit_table
from prederr.report.table_parts import build_key_column
from prederr.writers import docx as docx_writer

MARKUP_TEXT = "<b>&\"'\x01]]>../"
MODELS = {"predicted": ["base", "covariate"]}


def analyze_markup_names(**options):
    """Analyze a frame in which every name and text option is `MARKUP_TEXT`."""
    columns = {"subject": [MARKUP_TEXT, "B"], "kind": [MARKUP_TEXT] * 2, "observed": [3, 4]}
    frame = pl.DataFrame(columns | {MARKUP_TEXT: [1, 2], "m": [2, 2]})
    texts = dict.fromkeys(("title", "note", "units", "time"), MARKUP_TEXT)
    return analyze(
        frame, predicted=[MARKUP_TEXT, "m"], outcome="kind", by="subject", **texts, **options
    )


def read_svg_texts(path):
    return [text.text for text in ElementTree.parse(path).iterfind(".//{*}text")]


def test_docx_is_reproducible_and_has_tables_headings_and_figures():
    result = analyze(SAMPLES / "unequal_counts.csv", output=["a.docx", "b.docx"])
    assert Path("a.docx").read_bytes() == Path("b.docx").read_bytes()
    assert {part.date_time for part in zipfile.ZipFile("a.docx").infolist()} == {
        (1980, 1, 1, 0, 0, 0)
    }
    document = docx.Document("a.docx")
    assert [cell.text for cell in document.tables[0].rows[1].cells] == [
        "Bias (mg/L)",
        "0.833",
        "1.00",
    ]
    assert "Ranges" in [p.text for p in document.paragraphs if p.style.name == "Heading 1"]
    assert len(document.inline_shapes) == render_report(result, "r.html").count("<figure")


def test_markup_is_escaped_in_docx_and_svg():
    analyze_markup_names(output="r.docx", figures="f")
    expected = MARKUP_TEXT.replace("\x01", "\\x01")
    document = docx.Document("r.docx")
    assert document.paragraphs[0].text == expected
    assert document.tables[0].cell(2, 0).text == f"{expected} (reference)"
    assert expected in read_svg_texts("f/b--ranking.svg")
    assert {path.parent for path in Path().rglob("*.svg")} == {Path("f")}


def test_docx_without_fonts_is_rejected(monkeypatch):
    monkeypatch.setattr(
        docx_writer, "svg_to_bytes", partial(docx_writer.svg_to_bytes, skip_system_fonts=True)
    )
    docx_writer.validate_fonts.cache_clear()
    assert "need one of the fonts" in get_error_message("no-such-file.csv", output="r.docx")


def run_without_modules(module_names, arguments):
    """Run `prederr report` with `arguments` in a process that cannot import `module_names`."""
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({module_names}));"
        " from prederr.cli.main import main; sys.exit(main())"
    )
    return run_shell(f"python -c {shlex.quote(script)} report --units mg/L {arguments}")


@pytest.mark.parametrize("module_name", ["docx", "resvg_py"])
def test_docx_without_word_extra_is_rejected(module_name):
    process = run_without_modules([module_name], "no-such-file.csv -o r.docx")
    assert process.returncode == 2
    assert f"prederr[word], and {module_name} is missing" in process.stderr


def test_json_output_does_not_import_other_writers():
    write_file("observed,predicted\n1,2\n")
    module_names = ["jinja2", "docx", "prederr.report.document", "prederr.charts.builder"]
    process = run_without_modules(module_names, "d.csv --require 'record.mae < 2' -o r.json")
    assert process.returncode == 0, process.stderr


def test_charts_are_built_once_for_all_outputs(monkeypatch):
    build_figures = Mock(wraps=builder.build_figures)
    monkeypatch.setattr(builder, "build_figures", build_figures)
    analyze(SAMPLES / "one_subject.csv", output=["r.html", "r.md", "r.docx"], figures="f")
    assert build_figures.call_count == 1


@pytest.mark.parametrize(
    ("max_lines", "expected"),
    [
        (1, ["2.67‡ (-2.06 to 3.46)"]),
        (2, ["2.67‡", "(-2.06 to 3.46)"]),
        (3, ["2.67‡", "(-2.06 to", "3.46)"]),
    ],
)
def test_table_cell_wraps_its_interval(max_lines, expected):
    cell = TableCell("2.67", interval=("-2.06", "3.46"), marker="‡")
    assert cell.format_lines(max_lines) == expected


def test_marker_character_in_a_name_adds_no_footnote():
    text = render_report(analyze("site,observed,predicted\nA†,1,2\n", by="site", min_records=1))
    assert "A†" in text and "Fewer than" not in text


def test_template_reads_column_cells_as_text():
    write_file("{{ report.key_table.columns[1].cells | join(';') }}", "templates/report.md.j2")
    result = analyze("observed,predicted\n4,1\n1,5\n", templates="templates")
    assert render_report(result) == "-0.500;3.50;3.54"


def test_markdown_links_figures_relative_to_report_directory():
    analyze(SAMPLES / "study.csv", by="site", figures="my (figures)", output="out/r.md", **MODELS)
    tokens = MarkdownIt().parse(Path("out/r.md").read_text("utf-8"))
    links = [c.attrs["src"] for token in tokens for c in token.children or () if c.type == "image"]
    files = {path.resolve() for path in Path("my (figures)").iterdir()}
    assert {Path("out", unquote(link)).resolve() for link in links} == files
    assert {"ranking.svg", "observed-predicted.svg", "by-stratum-site.svg"} <= {
        f.name for f in files
    }
    assert not [path for path in files if re.search(r"var\(|url\(|<style", path.read_text("utf-8"))]


def test_model_colors_and_panel_axes_are_consistent():
    analyze(SAMPLES / "study.csv", figures="f", **MODELS)
    panels = ElementTree.parse("f/observed-predicted.svg").findall("{*}g")
    ticks = [[t.text for t in panel.iterfind("{*}text") if t.text.isdigit()] for panel in panels]
    assert ticks[0] == ticks[1] != []
    colors = [panel.findall("{*}g")[-1].get("fill") for panel in panels]
    markers = ElementTree.parse("f/ranking.svg").iterfind(".//{*}path[@fill]")
    assert [marker.get("fill") for marker in markers] == colors and len(set(colors)) == 2


@pytest.mark.parametrize(
    ("options", "name", "expected"),
    [
        ({"within": ["2x", "20%", "guest"]}, "observed-predicted", "within Guest limits"),
        ({"metric": "slope"}, "observed-predicted", "calibration line"),
        ({"metric": "ccc"}, "observed-predicted", "range means"),
        ({"time": "time", "metric": "mape"}, "percent-error-time", "time"),
        ({"primary": "aafe"}, "ratio-observed", "Predicted / observed, log scale"),
    ],
)
def test_options_add_chart_elements(options, name, expected):
    analyze(SAMPLES / "study.csv", predicted="base", figures="f", **options)
    assert expected in read_svg_texts(f"f/{name}.svg")


def test_sections_option_limits_markdown_report():
    options = {"require": "record.mae <= 2.5", "sections": "gates"}
    text = render_report(analyze(SAMPLES / "study.csv", **MODELS, **options))
    assert re.findall("^## (.*)", text, re.MULTILINE) == ["Findings", "Gates"]
    assert "Error = observed − predicted" in text and len(text.splitlines()) <= 40


def test_records_export():
    text = "subject,t,site,observed,a,b\n=A,1,N,10,8,11\n=A,2,N,,8,8\nB,x,S,20,25,20\n"
    options = {
        "key": "t",
        "by": "site",
        "cuts": [15],
        "export": ["records=e.csv", "records=e.parquet"],
    }
    analyze(text, predicted=["a", "b"], **options)
    assert pl.read_parquet("e.parquet").rows()[:3] == [
        ("a", 1, "=A", 10, 8, 2, 20, "below 15", "1", "N"),
        ("a", 3, "B", 20, 25, -5, -25, "15 or more", "x", "S"),
        ("b", 1, "=A", 10, 11, -1, -10, "below 15", "1", "N"),
    ]
    assert Path("e.csv").read_text().splitlines()[:2] == [
        "model,record,subject,observed,predicted,error,percent_error,range,t,site",
        "a,1,'=A,10.0,8.0,2.0,20.0,below 15,1,N",
    ]


def test_transposed_table_keeps_values_with_their_keys():
    keys = [build_key_column("Range", "aabb"), build_key_column("Model", "xyxy")]
    value_columns = [
        Column(label=f"M{n}", table_cells=[TableCell(f"{n}{row}") for row in range(4)])
        for n in range(9)
    ]
    table = Table(caption="", columns=keys + value_columns)
    assert fit_table(table, 200) == table
    transposed = fit_table(table, 30)
    assert [column.label for column in transposed.columns] == ["Metric", "Model", "a", "b"]
    rows = list(zip(*(column.cells for column in transposed.columns), strict=True))
    assert rows[2:4] == [("M1", "x", "10", "12"), ("M1", "y", "11", "13")] and len(rows) == 18
    assert len(fit_table(table, 10).columns[-1].cells) == 36


@pytest.mark.parametrize(("model_count", "outcome_count"), [(200, 1), (4, 40)])
def test_size_limits_with_many_models_and_outcomes(model_count, outcome_count):
    rng = np.random.default_rng(1)
    row = np.arange(1000)
    observed = rng.uniform(5, 50, 1000)
    data = {"subject": row // 2, "t": row % 50, "kind": row % outcome_count, "observed": observed}
    predictions = {f"m{n}": observed + rng.normal(0, 1 + n / 9, 1000) for n in range(model_count)}
    options = {"time": "t", "by": "t", "require": "record.mae < 2 in each range"}
    options |= {"outcome": "kind" if outcome_count > 1 else None, "predicted": list(predictions)}
    result = analyze(pl.DataFrame(data | predictions), **options)
    assert len(render_report(result)) < 60_000
    assert len(render_report(result, "r.html").encode()) < 1_500_000


def test_html_reproduce_command_includes_per_outcome_options():
    shutil.copytree(SAMPLES, "sample_data")
    shutil.copytree(ROOT / "docs/examples", "docs/examples")
    run_shell("prederr report --config docs/examples/blood-pressure.toml -o r.html")
    page = Path("r.html").read_text("utf-8")
    command = ElementTree.fromstring(re.search("<pre>.*</pre>", page)[0]).text
    assert run_shell(command).stdout == ""
    assert Path("reproduced.html").read_text("utf-8") == page


def test_template_can_slice_tables_and_escape_numbers():
    write_file(
        "{{ tables.subjects[:1][0].subject }} {{ counts.used | md }}", "templates/report.md.j2"
    )
    assert render_report(analyze(SAMPLES / "unequal_counts.csv", templates="templates")) == "A 6"
