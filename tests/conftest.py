import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import prederr
from prederr import limits

ROOT = Path(__file__).parent.parent
SAMPLES = ROOT / "sample_data"
ENVIRONMENT = {
    **os.environ,
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "COLUMNS": "80",
}

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def set_limits(monkeypatch):
    """Return a function that overrides constants of `prederr.limits` for one test."""

    def override_limits(**values):
        for name, value in values.items():
            monkeypatch.setattr(limits, name, value)

    return override_limits


def write_file(content, name="d.csv"):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name


def analyze(data, **options):
    """Text with a line end in it is saved to a file first."""
    is_content = isinstance(data, bytes) or (isinstance(data, str) and set(data) & set("\r\n"))
    return prederr.analyze(write_file(data) if is_content else data, **{"units": "mg/L", **options})


def get_error_message(data, **options):
    with pytest.raises(prederr.PrederrError) as caught:
        analyze(data, **options)
    return caught.value.format_for_command()


def get_overall_row(result, weighting="record", **keys):
    return result.tables["overall"].filter(weighting=weighting, **keys).row(0, named=True)


def get_column(result, table, name, **keys):
    frame = result.tables[table]
    return (frame.filter(**keys) if keys else frame)[name].to_list()


def get_exclusion_counts(result):
    return dict(result.tables["exclusions"].select("reason", "records").rows())


def get_finding_codes(result):
    return {finding.code for finding in result.findings}


def render_report(result, name="r.md"):
    result.write(name)
    return Path(name).read_text(encoding="utf-8")


def run_shell(line, **arguments):
    return subprocess.run(
        ["bash", "-e", "-o", "pipefail", "-c", line],
        env=ENVIRONMENT,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        timeout=120,
        **arguments,
    )


def format_nonmem_table(names, *segments, title=True, separator=""):
    header = " " + separator.join(f"{name:12}" for name in names.split()).rstrip()
    opening = ["TABLE NO.  1"] * title + [header]
    lines = [
        line
        for rows in segments
        for line in opening + [separator.join(f"{value:12.4E}" for value in row) for row in rows]
    ]
    return "\n".join(lines) + "\n"
