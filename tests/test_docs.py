"""The docs' examples run. A block marked `sh` or `python` is executed; `console` is only shown."""

import re
import shutil
import sys
from pathlib import Path

import pytest
from conftest import ROOT, SAMPLES, run_shell, write_file

from prederr.dataset.exclusions import DESCRIPTIONS
from prederr.evaluation import findings
from prederr.validation import input_findings

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_code_blocks(page, language):
    return re.findall(
        rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE
    )


@pytest.fixture
def sample_checkout():
    shutil.copytree(SAMPLES, "sample_data")
    shutil.copytree(ROOT / "docs/examples", "docs/examples")


@pytest.mark.usefixtures("sample_checkout")
@pytest.mark.parametrize(
    "page", [p for p in PAGES if extract_code_blocks(p, "sh")], ids=lambda page: page.name
)
def test_examples_run(page):
    printed = ""
    python = [
        f"{sys.executable} {write_file(code, f'{n}.py')}"
        for n, code in enumerate(extract_code_blocks(page, "python"))
    ]
    for script in extract_code_blocks(page, "sh") + python:
        process = run_shell(script)
        assert process.returncode == 0, script + process.stderr
        printed += process.stdout
    for excerpt in extract_code_blocks(page, "markdown"):
        assert [line for line in excerpt.splitlines() if line not in printed.splitlines()] == []


@pytest.mark.usefixtures("sample_checkout")
def test_make_does_not_take_a_failed_report_as_up_to_date():
    make = "make -f docs/examples/validation.mk LIMIT=1"
    assert [run_shell(make).returncode, run_shell(make).returncode] == [2, 2]
    assert "FAILED" in Path("out/report.html").read_text("utf-8")


@pytest.mark.usefixtures("sample_checkout")
@pytest.mark.parametrize("name", ["github-actions.yml", "gitlab-ci.yml"])
def test_the_commands_of_the_ci_examples_run(name):
    (command,) = re.findall(r"prederr report .*", (ROOT / "docs/examples" / name).read_text())
    assert run_shell(f"GITHUB_STEP_SUMMARY=summary; {command}").returncode == 0
    assert Path("gates.xml").exists()


def test_make_demo():
    environment = Path(sys.executable).parent.parent
    shutil.copytree(SAMPLES, "sample_data")
    assert (
        run_shell(
            f"make -f {ROOT}/Makefile -o {environment}/.run demo VENV={environment}"
        ).returncode
        == 0
    )
    assert "<svg" in Path("demo/report.html").read_text("utf-8")


def test_the_reference_is_current():
    generated = run_shell(f"{sys.executable} {ROOT}/scripts/reference.py").stdout
    assert generated == (ROOT / "docs/reference.md").read_text("utf-8"), "run: make docs"


def test_every_finding_and_reason_is_documented():
    text = "".join(page.read_text("utf-8") for page in PAGES)
    source = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    names = [reason for reason, _ in DESCRIPTIONS.values()]
    names += [
        *input_findings.INPUT_FINDINGS.functions,
        *findings.PREDICTION_CHECKS,
        *findings.STATISTICS_CHECKS,
    ]
    names += re.findall(r'Finding\(\s*"(\w+)"', source)
    assert [name for name in names if f"`{name}`" not in text] == []


def test_links_resolve():
    links = [
        (page, link)
        for page in PAGES
        for link in re.findall(r"\]\(([\w./-]+)", page.read_text("utf-8"))
    ]
    assert links and [link for page, link in links if not (page.parent / link).exists()] == []


def test_the_sample_data_come_from_their_generator():
    assert run_shell(f"{sys.executable} {SAMPLES}/generate.py .").returncode == 0
    generated_paths = [path for path in Path().rglob("*.*") if path.suffix != ".parquet"]
    assert len(generated_paths) >= 10
    assert [
        path for path in generated_paths if path.read_bytes() != (SAMPLES / path).read_bytes()
    ] == []


def test_jobs_page_runs_every_example_plan():
    text = (ROOT / "docs/jobs.md").read_text("utf-8")
    plans = [path.name for path in (ROOT / "docs/examples").glob("*.toml")]
    assert plans and [plan for plan in plans if f"--config docs/examples/{plan}" not in text] == []
