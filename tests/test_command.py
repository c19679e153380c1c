"""The command as a process: streams, files, exit status and limits."""

import errno
import gzip
import os
import re
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from conftest import ENVIRONMENT, SAMPLES, analyze, get_error_message, run_shell, write_file

from prederr import parallel
from prederr.cli import commands
from prederr.cli.main import run_command

VALID_CSV = "subject,observed,predicted\nA,3,1\nB,5,1\n"
REPORT_COMMAND = "prederr report d.csv --units g"


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"units": None}, "--units"),
        ({"cuts": "25,15"}, "increasing"),
        ({"cuts": [1], "quantiles": 3}, "not both"),
        ({"cuts": [1], "labels": "a,b,c"}, "3 labels for 2 ranges"),
        ({"sign": "minus"}, "observed-minus-predicted"),
        ({"confidence": 0.95}, "such as 95"),
        ({"within": "0.5x"}, "2x"),
        ({"observed": "a", "predicted": "a"}, "--observed and --predicted"),
        ({"predicted_units": "mmol/L"}, "dimensions differ"),
        ({"sections": "gate"}, "gates"),
        ({"primary": "loa"}, "no best value"),
        ({"weight": "w", "metric": "mdape"}, "case weights"),
        ({"model_column": "m"}, "--key"),
        ({"observed": ["a", "b"]}, "one --predicted for each"),
        ({"predicted_units": "units sold"}, "not known"),
        ({"duplicates": "drop"}, "--key"),
        ({"encoding": "rot13"}, "cp1252"),
        ({"output": "r.pdf"}, ".html"),
        ({"output": ["r.md", "./r.md"]}, "both write to"),
        ({"export": "subject=s.csv"}, "Did you mean 'subjects'"),
        ({"templates": "nowhere"}, "report.html.j2"),
    ],
)
def test_options_are_validated_before_input_is_read(options, expected_text):
    assert expected_text in get_error_message("no-such-file.csv", **options)


def test_column_with_two_roles_is_rejected_case_insensitively():
    assert "both" in get_error_message(VALID_CSV, predicted="OBSERVED")


def test_help_is_grouped_and_does_not_import_polars():
    process = run_shell(f"{sys.executable} -X importtime -m prederr report --help")
    assert "Ranges and strata" in process.stdout and "Examples" in process.stdout
    assert "typer" in process.stderr and "polars" not in process.stderr


@pytest.mark.parametrize(
    "flags", ["--cutz 1", "--digits", "--observed y", "--format json --export overall=-"]
)
def test_invalid_flags_exit_with_status_2(flags):
    write_file(VALID_CSV)
    process = run_shell(f"{REPORT_COMMAND} {flags}")
    assert (process.returncode, process.stdout) == (2, "") and "Traceback" not in process.stderr


def test_input_is_read_from_stdin_and_named_pipe():
    write_file(VALID_CSV)
    process = run_shell(
        "gzip <d.csv | prederr report - <(sed s/A/C/ d.csv) --units g --export overall=- --quiet"
    )
    assert (process.stdout.splitlines()[1][:25], process.stderr) == (
        "predicted,record,4,3,3.0,",
        "",
    )


def test_broken_pipe_exits_without_error():
    write_file("subject,observed,predicted\n" + "".join(f"{n},3,1\n" for n in range(20_000)))
    process = run_shell(f"{REPORT_COMMAND} --format json | head -c 1")
    assert (process.returncode, process.stdout, process.stderr) == (0, "{", "")


@pytest.mark.parametrize(
    "setup_command", ["cp d.csv x; mv x d.csv; ln d.csv o.csv", "ln -s d.csv o.csv"]
)
def test_input_file_is_never_overwritten(setup_command):
    write_file(VALID_CSV)
    assert run_shell(f"{setup_command}; {REPORT_COMMAND} --export overall=o.csv").returncode == 2
    assert run_shell("prederr report - --units g --export overall=o.csv <d.csv").returncode == 2
    assert Path("d.csv").read_text() == VALID_CSV


def test_outputs_are_written_atomically():
    write_file("old", "r.md")
    assert "Cannot write" in get_error_message(
        VALID_CSV, output=["r.md", "new/deep/r.html", "d.csv/r.json"]
    )
    assert (sorted(os.listdir()), Path("r.md").read_text()) == (["d.csv", "r.md"], "old")


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_signal_removes_temporary_files_and_keeps_existing_output(signal_number):
    write_file("old", "r.md")
    os.mkfifo("pipe")
    os.mkdir("tmp")
    command = ["prederr", "report", "pipe", "--units", "g", "-o", "r.md"]
    with (
        subprocess.Popen(command, env={**ENVIRONMENT, "TMPDIR": "tmp"}) as process,
        open("pipe", "wb") as pipe,
    ):
        pipe.write(b"1" * (1 << 20))
        pipe.flush()
        process.send_signal(signal_number)
    assert (process.returncode, os.listdir("tmp"), Path("r.md").read_text()) == (
        128 + signal_number,
        [],
        "old",
    )


@pytest.mark.parametrize("options", [{}, {"key": "t", "outcome": "kind"}], ids=["plain", "keyed"])
def test_output_is_independent_of_worker_count(options, monkeypatch, set_limits):
    rows = (f"S{n * 7 % 501},{n},{n % 2},{n % 97 / 7},{n % 89 / 3}\n" for n in range(20_000))
    write_file("subject,t,kind,observed,predicted\n" + "".join(rows))
    set_limits(BLOCK_BYTES=1 << 15, BATCH_ROWS=700)
    for worker_count in (1, 7):
        monkeypatch.setattr(parallel, "get_worker_count", lambda count=worker_count: count)
        analyze(
            "d.csv",
            confidence=95,
            output=[f"{worker_count}.json", f"{worker_count}.html"],
            **options,
        )
    assert run_shell("cmp 1.json 7.json; cmp 1.html 7.html").returncode == 0


def test_output_is_independent_of_polars_thread_count():
    for thread_count in (1, 4):
        command = f"prederr report {SAMPLES}/study.csv --units g --predicted base"
        assert (
            run_shell(
                f"POLARS_MAX_THREADS={thread_count} {command} -o {thread_count}.html"
            ).returncode
            == 0
        )
    assert run_shell("cmp 1.html 4.html").returncode == 0


def test_repeated_flag_must_have_equal_values():
    write_file(VALID_CSV)
    assert (
        "--lloq: The option is given twice"
        in run_shell(f"{REPORT_COMMAND} --lloq 1 --lloq 5").stderr
    )
    assert run_shell(f"{REPORT_COMMAND} --lloq 1 --lloq 1.0").returncode == 0


def test_redirected_stdout_file_is_not_overwritten():
    write_file(VALID_CSV)
    write_file("keep\n", "log")
    assert (
        run_shell(
            f"{REPORT_COMMAND} --require 'record.mae < 5' --junit /dev/stdout >>log"
        ).returncode
        == 2
    )
    assert Path("log").read_text() == "keep\n"


def test_template_is_never_overwritten():
    write_file("{% include 'part.md' %}", "templates/report.md.j2")
    write_file("included text", "templates/part.md")
    assert "never overwritten" in get_error_message(
        VALID_CSV, templates="templates", output="templates/part.md"
    )


def test_failed_replace_restores_existing_files(monkeypatch):
    real_replace = os.replace

    def replace_unless_locked(source, target):
        if Path(target).name == "b.md":
            raise PermissionError(13, "The file is open in another program")
        real_replace(source, target)

    for name in ("a.md", "b.md"):
        write_file("old", name)
    monkeypatch.setattr(os, "replace", replace_unless_locked)
    assert "another program" in get_error_message(VALID_CSV, output=["a.md", "b.md"])
    assert sorted(os.listdir()) == ["a.md", "b.md", "d.csv"] and Path("a.md").read_text() == "old"


def test_file_size_limit_exits_with_status_2():
    write_file("subject,observed,predicted\n" + "".join(f"{n},{n / 7},1\n" for n in range(20_000)))
    process = run_shell(f"ulimit -f 8; {REPORT_COMMAND} --export subjects=s.parquet")
    assert (process.returncode, os.listdir()) == (2, ["d.csv"]) and "Cannot write" in process.stderr


def test_files_with_inode_0_are_not_duplicates(monkeypatch):
    real_stat = os.stat
    paths = [
        write_file(VALID_CSV, "a.csv"),
        write_file("subject,observed,predicted\nC,3,1\n", "b.csv"),
    ]

    def stat_with_inode_0(*arguments, **options):
        stat_result = real_stat(*arguments, **options)
        return os.stat_result(
            (stat_result[0], 0, *stat_result[2:]), {"st_mtime_ns": stat_result.st_mtime_ns}
        )

    monkeypatch.setattr(os, "stat", stat_with_inode_0)
    assert analyze(paths).counts["used"] == 3


def write_overlong_line():
    write_file(gzip.compress(b"a" * (1 << 24)) * 500)


def write_too_many_columns():
    write_file("observed,predicted" + ",x" * 20_000 + "\n1,2" + ",0" * 20_000 + "\n")


def write_too_many_levels():
    write_file("x,observed,predicted\n" + "".join(f"{n},2,1\n" for n in range(500_000)))


def write_oversized_workbook():
    with zipfile.ZipFile("d.csv", "w", zipfile.ZIP_DEFLATED) as workbook:
        workbook.writestr("xl/worksheets/sheet1.xml", "<x/>")
        workbook.infolist()[0].file_size = (1 << 30) + 1


def write_overflowing_value():
    write_file("x,observed,predicted\n1,1e200,1\n")


def write_sparse_workbook():
    with zipfile.ZipFile("d.csv", "w") as workbook:
        workbook.writestr("xl/worksheets/sheet1.xml", '<dimension ref="A1:XFD1048576"/>')


@pytest.mark.skipif(sys.platform != "linux", reason="ulimit -d is enforced only on Linux")
@pytest.mark.parametrize(
    ("write_input", "expected_text"),
    [
        (write_overlong_line, "16 MiB"),
        (write_too_many_columns, "20,000"),
        (write_too_many_levels, "limit of 1,000"),
        (write_oversized_workbook, "1 GiB"),
        (write_sparse_workbook, "cells"),
        (write_overflowing_value, "too large"),
    ],
)
def test_oversized_input_is_rejected_within_memory_and_cpu_limits(write_input, expected_text):
    write_input()
    process = run_shell(f"ulimit -d 2000000 -t 20; POLARS_MAX_THREADS=2 {REPORT_COMMAND} --by x")
    assert process.returncode == 2 and expected_text in process.stderr


def test_progress_is_shown_only_on_terminal():
    master_fd, slave_fd = os.openpty()
    command = ["prederr", "report", "-", "--units", "g", "-o", "r.md"]
    environment = ENVIRONMENT | {"TERM": "xterm"}
    with subprocess.Popen(
        command, env=environment, stdin=subprocess.PIPE, stderr=slave_fd
    ) as process:
        os.close(slave_fd)
        # The process blocks on standard input, which is written only after the spinner appears.
        terminal_output = b""
        while b"Reading" not in terminal_output:
            terminal_output += os.read(master_fd, 1 << 16)
        process.stdin.write(VALID_CSV.encode())
    os.close(master_fd)
    assert process.returncode == 0
    assert run_shell(f"{' '.join(command)} <{write_file(VALID_CSV)}").stderr.startswith(
        "Wrote r.md"
    )


def test_json_run_does_not_import_unused_libraries():
    write_file(VALID_CSV)
    imports = run_shell(f"{sys.executable} -X importtime -m {REPORT_COMMAND} -o r.json").stderr
    assert " polars\n" in imports
    assert [
        name
        for name in ("pint", "python_calamine", "jinja2", "pydantic", "rich")
        if f" {name}\n" in imports
    ] == []


def test_a_short_write_to_standard_output_exits_2():
    write_file("observed,predicted\n" + "".join(f"{n},{n + 1}\n" for n in range(50)))
    process = run_shell(f"ulimit -f 2; PYTHONUNBUFFERED=1 {REPORT_COMMAND} --format json >out.json")
    assert process.returncode == 2 and "standard output" in process.stderr


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("can't start new thread"),
        ImportError("lib.so: failed to map segment from shared object"),
        OSError(errno.ENOMEM, "mmap failed"),
    ],
    ids=lambda error: type(error).__name__,
)
def test_exhausted_address_space_exits_2(error, monkeypatch, capsys):
    def raise_error(*_):
        raise error

    monkeypatch.setattr(commands, "run_pipeline", raise_error)
    assert run_command(["report", write_file(VALID_CSV), "--units", "g"]) == 2
    assert "Out of memory" in capsys.readouterr().err


def test_help_shows_no_python_types():
    commands_and_help = "for name in '' report columns metrics; do prederr $name --help; done"
    help_text = run_shell(commands_and_help).stdout
    assert help_text.count("Usage:") == 4 and not re.search(r"<(?:bool|list|str)", help_text)
