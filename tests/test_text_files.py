"""Reading delimited text in the dialects that real programs write."""

import contextlib
import csv
import gzip
import io
import random

import pytest
from conftest import analyze, get_column, get_error_message, write_file
from fuzz import generate_mutated_file
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import prederr
from prederr import limits

HEADER = ["subject", "note", "observed", "predicted"]
NOTES = ["ok", '5" tall', "a, b; c", "two\nlines", "Müller", "x|y\tz"]
exact_floats = st.integers(-4000, 40_000).map(lambda n: n / 8)
row_lists = st.lists(
    st.tuples(
        st.sampled_from(["A", "007", "7", "NA", "é"]),
        st.sampled_from(NOTES),
        exact_floats,
        exact_floats,
    ),
    max_size=12,
)


@given(
    rows=row_lists,
    separator=st.sampled_from(",;\t| "),
    line_ending=st.sampled_from(["\n", "\r\n", "\r"]),
    variations=st.sets(
        st.sampled_from(
            [
                "bom",
                "title",
                "sep",
                "blank",
                "trailing",
                "upper",
                "comma",
                "thousands",
                "quoted",
                "repeat",
                "gzip",
                "small blocks",
                "minus",
                "no final newline",
            ]
        )
    ),
)
def test_every_dialect_gives_same_result(rows, separator, line_ending, variations):
    rows = [("A", "ok", 2.5, 1.25), *rows]

    def format_cell(cell):
        if isinstance(cell, str):
            return cell.replace("\n", line_ending)
        text = f"{cell:,}" if "thousands" in variations else str(cell)
        text = text.translate(str.maketrans(".,", ",.")) if "comma" in variations else text
        return text.replace("-", "−") if "minus" in variations else text

    buffer = io.StringIO()
    buffer.write(
        "\ufeff" * ("bom" in variations) + f"sep={separator}{line_ending}" * ("sep" in variations)
    )
    buffer.write(f"Observed vs predicted{line_ending}{line_ending}" * ("title" in variations))
    # In space-separated text an unquoted tab also separates fields, which csv.writer cannot know.
    has_tab_in_field = separator == " " and any("\t" in row[1] for row in rows)
    quoting = csv.QUOTE_ALL if "quoted" in variations or has_tab_in_field else csv.QUOTE_MINIMAL
    writer = csv.writer(buffer, delimiter=separator, lineterminator=line_ending, quoting=quoting)
    header = [name.upper() if "upper" in variations else name for name in HEADER]
    writer.writerow(header)
    for row in rows:
        writer.writerow(
            [*map(format_cell, row)] + [""] * ("trailing" in variations and separator != " ")
        )
        buffer.write(f"{line_ending}{separator * 3}{line_ending}" * ("blank" in variations))
        writer.writerows([header] * ("repeat" in variations))
    data = buffer.getvalue().removesuffix(line_ending * ("no final newline" in variations)).encode()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(limits, "BLOCK_BYTES", 64 if "small blocks" in variations else 1 << 20)
        result = analyze(gzip.compress(data) if "gzip" in variations else data)
    errors_by_subject = {}
    for subject, _, observed, predicted in rows:
        errors_by_subject.setdefault(subject, []).append(observed - predicted)
    actual = result.tables["subjects"].select("subject", "n", "bias").rows()
    assert {subject: (count, bias) for subject, count, bias in actual} == {
        subject: (len(errors), approx(sum(errors) / len(errors)))
        for subject, errors in errors_by_subject.items()
    }
    assert result.counts["read"] == len(rows)


@pytest.mark.parametrize(
    "text",
    [
        " subject , observed , predicted \n A , 3 , 1 \n B , 5 , 1 \n",
        "subject,observed,predicted,\nA,3,1\nB,5,1\n",
        "# subject,observed,predicted\nA,3,1\nB,5,1\n",
        "# subject observed predicted\nA 3.0e+00 1.0e+00\nB 5.0e+00 1.0e+00\n",
        "# Run 7\n# subject observed predicted\n# in mg/L, as given\nA 3 1\nB 5 1\n# end\n",
        "# subject observed predicted\nA 3 1\n# subject observed predicted\nB 5 1\n",
        "# subject observed predicted\n1 A 3 1\n2 B 5 1\n",
        "subject,observed,predicted\n# first visit\nA,3,1\nB,5,1\n",
        "PAR1,subject,observed,predicted\n0,A,3,1\n0,B,5,1\n",
        "PAR1\tsubject\tobserved\tpredicted\n0\tA\t3\t1\n0\tB\t5\t1\n",
        ",observed,predicted\n,mean,mean\nsubject,,\nA,3,1\nB,5,1\n",
        ",mean,mean\n,observed,predicted\nsubject,,\nA,3,1\nB,5,1\n",
        ",,v,v\nkind,,observed,predicted\nsubject,day,,\nA,1,3,1\nB,1,5,1\n",
        "subject,observed,predicted\n1,A,3,1\n2,B,5,1\n",
        '"","subject","observed","predicted"\n"1","A",3,1\n"2","B",5,1\n',
        '"subject" "observed" "predicted"\n"4" "A" 3 1\n"9" "B" 5 1\n',
        "subject\tobserved\tpredicted\n1\tA\t3\t1\n2\tB\t5\t1\n",
        "subject   observed predicted\n      A        3         1  \n      B        5         1\n",
        'subject,observed,predicted,x\nA,3,1,5" tall\nB,5,1,6" tall\n',
        'Run "7\nsubject,observed,predicted\nA, "3",1\nB,5,1\n',
        "subject,observed,predicted,observed\nA,3,1,3.0\nB,5,1,5\n",
        "x,subject,observed,predicted\nx^2,A,3,1\nx^3,B,5,1\n",
        "subject,observed,predicted\nA,0.3D+01,1.0000+000\nB,+5.,1e0\n",
        "subject;observed;predicted\nA;1 003,0;1 001\nB;1'005;1.001,00\n",
        'subject,observed,predicted\nA,"1,003.0","1,001"\nB,"1,00,005","100,001"\n',
    ],
)
def test_irregular_file_gives_same_result_as_clean_file(text):
    result = analyze(text)
    assert result.tables["subjects"].select("subject", "bias").rows() == [("A", 2), ("B", 4)]
    assert result.counts["read"] == 2


def test_quoted_tab_is_kept_whatever_separates_the_fields():
    text = 'subject observed predicted\n"a\tb" 3 1\n"a\tb"\t5  1\n'
    assert analyze(text).tables["subjects"].select("subject", "n").rows() == [("a\tb", 2)]


def test_short_header_starting_with_parquet_signature_is_text():
    assert analyze("PAR1,y\n3,1\n5,1\n", observed="PAR1", predicted="y").counts["used"] == 2


def test_pandas_levels_are_joined_if_names_repeat():
    text = ",y,y,fit,fit\nmodel,a,b,a,b\nid,,,,\nA,3,9,1,2\nB,5,9,1,2\n"
    result = analyze(text, subject="id", observed="y_a", predicted="fit_a")
    assert get_column(result, "subjects", "bias") == [2, 4]
    assert result.counts["read"] == 2


@pytest.mark.parametrize(
    "text",
    [
        ",Plasma,Plasma\nsubject,observed,predicted\nA,,\nB,5,1\nC,3,1\n",
        ",observed,predicted\nA,3,1\nB,,\nC,5,1\n",
    ],
)
def test_row_without_values_is_not_taken_for_index_names(text):
    assert analyze(text).counts["read"] == 3


@pytest.mark.parametrize(
    ("text", "expected_fragments"),
    [
        ("subject,note,observed,predicted\nA,a,3,1\nB,b,c,5,1\n", ["line 3", "5 fields"]),
        ("subject,observed,predicted,z\nA,3,1,0\nB,5,1\n", ["line 3", "3 fields"]),
        ("observed,predicted,y,z\n3,1,0,0\n5,1,0,0,0\n5,1,0\n", ["line 3"]),
        ("subject,observed,predicted\nA,3,5,1\nB,4,5,1\n", ["line 2"]),
        ('observed,predicted,note\n3,1,"open\n5,1,x\n', ["line 2", "quote"]),
        ('observed,predicted,note\n3,1,"\n5,1,"\n', ["line 2", "quote"]),
        ("t\n\nobserved,predicted\n\n3,1\n5,oops\n", ["line 6", "'predicted'", "'oops'"]),
        ("observed,predicted\nmg/L,mg/L\n3,1\n", ["line 2", "units"]),
        ("observed;predicted\n1.200;1.100\n", ["--decimal"]),
        ('observed,predicted\n"1,200",3\n', ["--decimal"]),
        ("observed;predicted\n1,5;2,5\n3.5;1\n", ["line 3", "decimal"]),
        ("observed,predicted,observed\n3,1,4\n", ["same name"]),
        ("3,1\nobserved,predicted\n5,1\n", ["line 1", "above the header"]),
        ("3,1\n5,1\n", ["no header"]),
        ("n,observed,predicted\na\0,3,1\n", ["line 2", "NUL"]),
        ("3 1\n# observed predicted\n5 1\n", ["line 1", "above the header"]),
        ("version https://git-lfs.github.com/spec/v1\noid sha256:ab\nsize 9\n", ["git lfs pull"]),
        ("observed,predicted\n1,200,1100\n2,300,2100\n", ["line 2", "3 fields"]),
        ("\n\n", ["empty"]),
        ("observed,predicted\n", ["no record"]),
        (b"observed,predicted,n\n3,1,\xb5g\n", ["line 2", "--encoding", "cp1252"]),
        ("observed,predicted\n3,1\n".encode("utf-16-le"), ["--encoding"]),
        (gzip.compress(b"observed,predicted\n3,1\n", mtime=0)[:-6], ["truncated"]),
        ("ID,DV,PRED\n1,2,3\n", ["'observed'", "--observed DV"]),
    ],
)
def test_invalid_file_error_names_cause(text, expected_fragments):
    message = get_error_message(text)
    assert [fragment for fragment in expected_fragments if fragment not in message] == []


def test_line_numbers_continue_across_blocks(set_limits):
    set_limits(BLOCK_BYTES=640)
    assert "line 3003," in get_error_message(
        "title\nobserved,predicted\n" + "3,1\r\n\r\n" * 1500 + "x,1\n"
    )


def test_encoding_separator_and_decimal_options_are_applied():
    data = "subject:observed:predicted\nMüller:1,200:1,100\n".encode("cp1252")
    result = analyze(data, encoding="cp1252", separator=":", decimal="comma")
    assert get_column(result, "subjects", "bias", subject="Müller") == approx([0.1])


def test_unicode_normalization_forms_are_one_subject():
    assert get_column(
        analyze("subject,observed,predicted\nZo\u00eb,3,1\nZoe\u0308,5,1\n"), "subjects", "n"
    ) == [2]


def test_mutated_files_are_read_or_rejected():
    rng = random.Random(1)
    read_count = 0
    for _ in range(300):
        data, options = generate_mutated_file(rng)
        with contextlib.suppress(prederr.PrederrError):
            counts = analyze(write_file(data), **options).counts
            assert counts["read"] == counts["used"] + counts["excluded"]
            read_count += 1
    assert read_count > 20


def test_records_above_repeated_header_are_read():
    header = "subject observed predicted\n"
    assert analyze(f"{header}A NA 1\nA <0.5 1\n{header}B 5 1\n").counts["read"] == 3


def test_titles_above_repeated_headers_are_skipped():
    header = "subject,observed,predicted\n"
    text = f"Site A,,\nDose,100,200\n{header}A,3,1\n\nSite B,,\n{header}B,3,1\n"
    assert analyze(text).counts["read"] == 2


def test_unmatched_quote_is_distinguished_from_quoted_line_break(set_limits):
    set_limits(BLOCK_BYTES=100)
    header = "observed,predicted,note\n"
    assert "quote" in get_error_message(header + '3,2,"big, round\nNA,2,x\n3,2,5"\n')
    text = header + '3,2,5" x\n3,2,"Address\n12, High St, Leeds"\n' * 50
    assert analyze(text).counts["read"] == 100
