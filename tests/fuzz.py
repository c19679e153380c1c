"""Mutate small files, dates and rules at random. Each run must succeed or raise PrederrError.

A crash is a failure, and so is the text of a Rust panic on standard error.

usage: python tests/fuzz.py SECONDS [SEED]
"""

import contextlib
import datetime
import os
import random
import shutil
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import openpyxl
import pandas as pd
import polars as pl
import polars_readstat

import prederr

_NONMEM_OPTIONS = {"subject": "ID", "observed": "DV", "predicted": "PRED"}
_NONMEM_TABLE = (
    b"TABLE NO.  1\n ID          TIME        DV          PRED        RES\n"
    b"  1.0000E+00  0.0000E+00  0.0000E+00  1.0000E+00  0.0000E+00\n"
    b"  2.0000E+00  1.0000E+00  3.0000E+00  1.0000E+00  2.0000E+00\n"
)
_SEED_FILES = [
    (_NONMEM_TABLE, _NONMEM_OPTIONS),
    (_NONMEM_TABLE * 2, {**_NONMEM_OPTIONS, "by": "SUBPROBLEM"}),
    (
        b"ID,TIME,DV,PRED,MDV\n1,0,.,1,1\n1,1,<0.5,1,0\n2,1,3,1,0\n",
        {**_NONMEM_OPTIONS, "key": "TIME"},
    ),
    (b"sep=;\r\nTitle;;\r\nsubject;observed;predicted\r\nA;1,5;2\r\n;;\r\nB;1.234,5;NA\r\n", {}),
    (b'"t" "observed" "predicted"\n"1" "2024-01-31" 3 1\n"2" "2024-02-01" 4 2\n', {"time": "t"}),
    (b'n,observed,predicted\n"a\nb",3,1\n5" x,4,1\nc,5,2\n', {"where": "n != c"}),
    (b"# observed predicted\n3.0e+00 1.0e+00\n# note\n5.0e+00 [2.]\n", {}),
    (b",observed,predicted\n,mean,mean\nsubject,,\nA,3,1\nB,5,1\n", {}),
    (
        b'{"subject": "A", "observed": 3, "predicted": 1.5, "x": [{"a": true}]}\n'
        b'{"subject": "B", "observed": NaN, "predicted": "2"}\n{"observed": 4, "predicted": 1}\n',
        {},
    ),
]
_DATE_PAIRS = [
    ("2024-01-31", "2024-02-29"),
    ("2024-03-31T01:30:00.5+05:30", "2024-10-27T02:30:00Z"),
    ("13.01.2024", "02.02.2024"),
    ("1/25/2024 2:30 PM", "2/3/2024 14:30"),
    ("02-Feb-2024", "13-Jan-24"),
    ("2023-11", "2024-01"),
    ("2024-Q2", "2025-W01"),
    ("20240131", "20240229"),
    ("26:00:00", "1 days 02:00:00"),
]
_DATE_FORMATS = ["%d.%m.%Y", "%m/%d/%Y %H:%M", "%Y%m%d", "%d-%b-%y", "%Y-%m-%dT%H:%M:%S%z"]
_DATE_TOKENS = [*"0123456789-/.:TZ+ %", "", "Feb", "PM", "99", "0000", "%j", "%s", "%Q", "é"]
_RULES = [
    "record.mae <= 3",
    "abs(subject.bias_high) < 1e1 in each range",
    "record.rmse <= 1.05 * baseline",
    "median(mdape) <= 30",
    "counts.unscored <= 1%",
    "gap(record.mae) <= 0.1 across site",
    "ratio(record.mae) <= 1.25 across ranges",
    "record.mae <= 3 in stratum site='N'",
    "normal_within(bias, 10) >= 85",
]
_RULE_TOKENS = [*"()<>=.,%*+-'\" 09e_", "", "abs(", "gap(", " in ", " across ", "1e999", "nan", "é"]
_RULE_DATA = b"subject,site,observed,predicted\nA,N,3,1\nA,S,5,4\nB,N,7,9\nB,S,8,7\n"
_TOKENS = [
    *(bytes([b]) for b in b'\n\r\t ,;|"\0.-e09\xff\x1a\x0c'),
    b"",
    b'""',
    b"\r\n",
    b"TABLE NO.",
    b"\xef\xbb\xbf",
    b"Total",
    b"\xc2\x85",
    b"\xc2\xa0",
]


def mutate_sequence(rng, sequence, tokens):
    """Return the text or bytes `sequence` after one to four edits that mostly insert `tokens`."""
    for _ in range(rng.randint(1, 4)):
        edit_offset = rng.randrange(len(sequence) + 1)
        copy_offset = rng.randrange(len(sequence) + 1)
        if rng.random() < 0.8:
            insertion = rng.choice(tokens)
        else:
            insertion = sequence[copy_offset : copy_offset + rng.randrange(70)]
        deleted_count = rng.choice([0, 0, 1, 1, 5, 40])
        sequence = sequence[:edit_offset] + insertion + sequence[edit_offset + deleted_count :]
    return sequence


def generate_mutated_file(rng):
    """Return the bytes of a mutated text file, and its options."""
    data, options = rng.choice(_SEED_FILES)
    return mutate_sequence(rng, data, _TOKENS), options


def generate_mutated_dates(rng):
    """Return a file with dates, and options that use them; one date or the format is mutated."""
    first, second = rng.choice(_DATE_PAIRS)
    values = [first, second, first, rng.choice(_DATE_FORMATS)]
    mutated_index = rng.randrange(len(values))
    values[mutated_index] = mutate_sequence(rng, values[mutated_index], _DATE_TOKENS)
    options = rng.choice(
        [
            {"time": "t"},
            {"key": "t"},
            {"by": "t=week"},
            {"subject": "t=month"},
            {"where": f"t >= {values[2]}"},
            {"time": "t", "origin": "o", "by": "horizon"},
        ]
    )
    if mutated_index == 3:
        options["date_format"] = values[3]
    text = f"t,o,observed,predicted\n{values[0]},{first},3,1\n{values[1]},{first},5,2\n"
    return text.encode(), options


def generate_mutated_rule(rng):
    """Return a valid file, and options with a mutated rule."""
    rule = mutate_sequence(rng, rng.choice(_RULES), _RULE_TOKENS)
    return _RULE_DATA, {"require": rule, "by": "site", "cuts": [6]}


def write_binary_seeds(directory):
    """Write one small table in each binary format to `directory`, and return the contents."""
    days = [datetime.datetime(2024, 1, day) for day in (1, 2, 3)]
    columns = {"subject": list("ABB"), "t": days, "observed": [3.0, 5, 7], "predicted": [1.0, 2, 9]}
    frame = pl.DataFrame(columns)
    frame.write_parquet(directory / "plain.parquet", compression="uncompressed")
    frame.write_ipc(directory / "d.feather", compression="uncompressed")
    frame.write_ipc_stream(directory / "d.arrows")
    pandas_frame = pd.DataFrame(columns, pd.RangeIndex(3, name="i")).astype({"subject": "category"})
    pandas_frame.assign(t=pandas_frame["t"].dt.to_period("D")).to_parquet(directory / "p.parquet")
    polars_readstat.write_xpt(frame, str(directory / "d.xpt"))
    for name in ("d.dta", "d.sav"):
        polars_readstat.write_readstat(frame, str(directory / name))
    workbook = openpyxl.Workbook()
    for row in (frame.columns, *frame.rows()):
        workbook.active.append(row)
    workbook.save(directory / "d.xlsx")
    shutil.copy(Path(__file__).with_name("merged.xls"), directory)
    return [path.read_bytes() for path in sorted(directory.iterdir())]


def generate_corrupt_binary(rng, seeds):
    """Return one of `seeds`, truncated or with up to four bytes overwritten, and its options."""
    data = bytearray(rng.choice(seeds))
    if rng.random() < 0.1:
        del data[rng.randrange(len(data)) :]
    else:
        for _ in range(rng.randint(1, 4)):
            data[rng.randrange(len(data))] = rng.choice([0, 1, 0x7F, 0xFF, rng.randrange(256)])
    return bytes(data), rng.choice([{}, {"time": "t"}, {"by": "t"}])


def check_input(path, options):
    """Analyze `path` with `options`; raise if that crashes or prints a Rust panic."""
    with tempfile.TemporaryFile() as captured:
        original_descriptor = os.dup(2)
        os.dup2(captured.fileno(), 2)
        try:
            with contextlib.suppress(prederr.PrederrError):
                prederr.analyze(path, units="g", **options)
        finally:
            os.dup2(original_descriptor, 2)
            os.close(original_descriptor)
        captured.seek(0)
        output = captured.read()
    assert b"panicked" not in output, f"panic text on standard error: {output[:500]!r}"


def main(duration_seconds, seed):
    rng = random.Random(seed)
    deadline = time.monotonic() + duration_seconds
    run_count = 0
    # The directory is kept after a failure, so that even an aborted process leaves its input.
    directory = Path(tempfile.mkdtemp(prefix="prederr-fuzz-"))
    generators = [
        generate_mutated_file,
        generate_mutated_dates,
        generate_mutated_rule,
        partial(generate_corrupt_binary, seeds=write_binary_seeds(directory)),
    ]
    path = directory / "input"
    print(f"writing each input to {path}", flush=True)
    while time.monotonic() < deadline:
        data, options = rng.choice(generators)(rng)
        path.write_bytes(data)
        try:
            check_input(path, options)
        except BaseException as error:
            error.add_note(f"input {path} starts with {data[:200]!r}; options {options}")
            raise
        run_count += 1
    shutil.rmtree(directory)
    print(f"{run_count} mutated inputs, no crash")


if __name__ == "__main__":
    main(float(sys.argv[1]), seed=sys.argv[-1])
