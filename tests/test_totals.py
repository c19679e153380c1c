"""Detection of total rows, and ordinary rows that must not be mistaken for them."""

import random
import re
import shlex

import polars as pl
import pytest
from conftest import analyze, get_error_message, get_exclusion_counts, get_overall_row, write_file

from prederr.readers.delimited import DelimitedTable

FOUR_ROWS = "a,1.25,2.5\nb,2.5,3.25\nc,4,1\nd,3.5,2\n"  # the sums are 11.25 and 8.75
TWELVE_ROWS = "".join(f"r{n},{n},{n + 1}\n" for n in range(1, 13))  # 78 and 90
ITEM_HEADER = "item,observed,predicted\n"
SUBJECT_HEADER = "subject,observed,predicted\n"

# The input, and the line of its first total row.
TOTAL_ROW_CASES = {
    "no label": ("observed,predicted\n3,1\n5,2\n7,4\n2,2\n17,9\n", 6),
    "any label": (ITEM_HEADER + FOUR_ROWS + "Yhteensä,11.25,8.75\n", 6),
    "any label as a subject": (SUBJECT_HEADER + FOUR_ROWS + "Razem,11.25,8.75\n", 6),
    "no subject": (SUBJECT_HEADER + FOUR_ROWS + ",11.25,8.75\n", 6),
    "rounded": (ITEM_HEADER + FOUR_ROWS + "x,11,9\n", 6),
    "rounded at the tolerance": (ITEM_HEADER + FOUR_ROWS + "x,11.3,8.7\n", 6),
    "with an exponent": (ITEM_HEADER + TWELVE_ROWS + "x,8E+01,9E+01\n", 14),
    "with decimal commas": ("observed;predicted\n" + "500,5;400,5\n" * 4 + "2.002;1.602,0\n", 6),
    "below missing values": (
        ITEM_HEADER + "g,,2\nh,1,NA\n" + FOUR_ROWS + ",,\n\nx,12.25,10.75\n",
        10,
    ),
    "above a note": (ITEM_HEADER + FOUR_ROWS + "x,11.25,8.75\nSource: lab,,\n", 6),
    "above a mean": (ITEM_HEADER + FOUR_ROWS + "x,11.25,8.75\ny,2.8,2.2\n", 6),
    "below a mean": (ITEM_HEADER + TWELVE_ROWS + "Keskiarvo,6.5,7.5\nYhteensä,78,90\n", 15),
    "below subtotals": (ITEM_HEADER + (TWELVE_ROWS + "x,78,90\n") * 2 + "y,156,180\n", 28),
    "of mixed signs": (ITEM_HEADER + "a,9,8\nb,-7,-7\nc,4,5\nd,-3,-4\nx,3,2\n", 6),
    "Total as a subject": (SUBJECT_HEADER + "A,3,1\nB,5,1\nGrand Total,8,2\n", 4),
    "SD as a subject": (SUBJECT_HEADER + FOUR_ROWS + "SD,1.2,0.9\n", 6),
    "SD in the footer": (ITEM_HEADER + FOUR_ROWS + "Std. dev.,1.2,0.9\n", 6),
    "Mean in the footer": (ITEM_HEADER + "a,3,1\nb,5,1\nMean,4,1\n", 4),
    "a subtotal": (SUBJECT_HEADER + "A,3,1\nA Total,3,1\nB,5,1\n", 3),
    "subtotals of one name": (
        SUBJECT_HEADER + (FOUR_ROWS + "Total,11.25,8.75\n") * 2 + FOUR_ROWS,
        6,
    ),
    "a total for each model": (
        SUBJECT_HEADER + "A,3,1\nA,3,2\nB,5,1\nB,5,4\nTotal,8,2\nTotal,8,6\n",
        6,
    ),
    "a count as subject": ("site," + SUBJECT_HEADER + "x,A,3,1\nx,B,5,1\nTotal,2,8,2\n", 4),
    "a label on the right": ("observed,predicted,item\n3,1,a\n5,1,b\n8,2,Total 2024\n", 4),
    "at the top": (ITEM_HEADER + "Total,8,2\na,3,1\nb,5,1\n", 2),
    "a subject's mean": ("subject," + ITEM_HEADER + "A,1,3,1\nA,2,5,1\nA,Mean,4,1\nB,1,9,1\n", 4),
    "a population SD": (SUBJECT_HEADER + FOUR_ROWS + "SD,1.05,0.82\n", 6),
    "a weighted mean": (SUBJECT_HEADER + FOUR_ROWS + "Mean,3.1,1.9\n", 6),
    "a median below a blank": ("site," + ITEM_HEADER + "x,a,3,1\nx,b,5,1\n,Median,4.5,2\n", 4),
    "a Total of means": (SUBJECT_HEADER + FOUR_ROWS + "Total,2.81,2.19\n", 6),
    "a Total with omitted rows": (SUBJECT_HEADER + FOUR_ROWS + "Total,40,31\n", 6),
    "below long sections": (
        ITEM_HEADER + ("r,2,3\n" * 300 + "x,600,900\n") * 2 + "y,1200,1800\n",
        604,
    ),
    "below many zeros": (ITEM_HEADER + FOUR_ROWS + "z,0,0\n" * 300 + "x,11.25,8.75\n", 306),
    "All": (SUBJECT_HEADER + "A,3,1\nB,5,1\nAll,8,2\n", 4),
}

ORDINARY_ROW_CASES = {
    "three values": "observed,predicted\n3,1\n5,2\n7,4\n15,7\n",
    "three values and zeros": "observed,predicted\n3,1\n0,0\n5,2\n0,0\n7,4\n15,7\n",
    "one column only": ITEM_HEADER + FOUR_ROWS + "e,11.25,7\n",
    "beyond the rounding tolerance": ITEM_HEADER + FOUR_ROWS + "e,11.0,9.0\n",
    "a mean": ITEM_HEADER + TWELVE_ROWS + "e,6.5,7.5\n",
    "consecutive integers": "observed,predicted\n"
    + "".join(f"{n},{2 * n}\n" for n in range(1, 13)),
    "zeros below mixed signs": ITEM_HEADER + "a,1,2\nb,-1,-2\nc,3,1\nd,-3,-1\ne,0,0\n",
    "signs that cancel": ITEM_HEADER + "a,9,8\nb,-7,-7\nc,4,5\nd,-3,-4\ne,3,2\nf,5,5\n",
    "growth of a subject": SUBJECT_HEADER + "".join(f"A,{n},{n}\n" for n in (1, 1, 2, 4, 8)),
    "the Somme": SUBJECT_HEADER + FOUR_ROWS + "Somme,22,26\n",
    "the firm Total": SUBJECT_HEADER + FOUR_ROWS + "Total,22,26\nTotal,21,28\n",
    "South Dakota": SUBJECT_HEADER + FOUR_ROWS + "SD,2,2\nSD,3,2\n",
    "a level called Total": "form,observed,predicted\nTotal,3,1\nFree,5,1\nTotal,9,1\n",
    "a level that agrees once": ITEM_HEADER + "Free,3,1\nTotal,3,1\nFree,2,1\nTotal,9,4\n",
    "South Dakota once": SUBJECT_HEADER + FOUR_ROWS + "SD,3.1,3.4\n",
    "South Dakota with counts": SUBJECT_HEADER + "a,1,1\nb,2,3\nc,3,2\nSD,1,1\n",
    "the firm Total once": SUBJECT_HEADER + FOUR_ROWS + "Total,5,4\n",
    "small scores that cancel": ITEM_HEADER + "a,1,1\nb,-2,-3\nc,2,3\nd,-3,-3\ne,-2.0,-2.0\n",
    "half the sum": ITEM_HEADER + TWELVE_ROWS + "e,39,45\n",
    "the grade Average": ITEM_HEADER + FOUR_ROWS + "Average,5,4\nGood,7,6\n",
    "All Saints": ITEM_HEADER + FOUR_ROWS + "All Saints,3,3\n",
}


@pytest.mark.parametrize("block_bytes", [32, 1 << 20])
@pytest.mark.parametrize("case", TOTAL_ROW_CASES)
def test_total_row_raises_unless_allowed(case, block_bytes, set_limits):
    set_limits(BLOCK_BYTES=block_bytes)
    text, line = TOTAL_ROW_CASES[case]
    message = get_error_message(text)
    assert f"line {line}: " in message
    assert "--allow totals" in message
    assert analyze(text, allow="totals").counts["used"] > 2


@pytest.mark.parametrize("case", ORDINARY_ROW_CASES)
def test_ordinary_rows_resembling_totals_are_used(case):
    text = ORDINARY_ROW_CASES[case]
    assert analyze(text).counts["used"] == text.count("\n") - 1


@pytest.mark.parametrize("label", ["Total", "Yhteensä", ""])
def test_suggested_filter_excludes_only_the_total_row(label):
    text = f"{SUBJECT_HEADER}{FOUR_ROWS}{label},11.25,8.75\n"
    condition = shlex.split(re.search(r"--where ('.*')", get_error_message(text))[1])[0]
    result = analyze(text, where=condition)
    assert (get_overall_row(result)["bias"], get_exclusion_counts(result)) == (
        0.625,
        {"filtered": 1},
    )


def test_total_row_sum_includes_filtered_rows():
    assert "line 6: " in get_error_message(
        ITEM_HEADER + FOUR_ROWS + "x,11.25,8.75\n", where="item != b"
    )


def test_total_row_is_detected_below_filtered_mean_row():
    assert "line 7: " in get_error_message(
        ITEM_HEADER + FOUR_ROWS + "Mean,2.8,2.2\nx,11,9\n", where="item != Mean"
    )


def test_filter_may_select_only_total_rows():
    result = analyze(SUBJECT_HEADER + FOUR_ROWS + "Total,11.25,8.75\n", where="subject == Total")
    assert get_overall_row(result)["bias"] == 2.5


def test_filter_may_select_many_subtotals():
    text = ITEM_HEADER + "a,3,1\nb,5,1\nTotal,8,2\n" * 500
    assert analyze(text, where="item == Total").counts["used"] == 500


def test_total_row_is_detected_from_one_predicted_column():
    text = "observed,a,b\n3,1,1\n5,2,1\n7,4,1\n2,2,1\n17,2.25,4\n"
    assert "line 6: " in get_error_message(text, predicted=["a", "b"])


def test_total_rows_are_detected_per_file():
    paths = [
        write_file(ITEM_HEADER + FOUR_ROWS + "x,11.25,8.75\n", "a.csv"),
        write_file(ITEM_HEADER + TWELVE_ROWS, "b.csv"),
    ]
    assert "a.csv, line 6: " in get_error_message(paths)


def test_subject_label_in_several_files_is_not_a_total():
    paths = [write_file(f"{SUBJECT_HEADER}{FOUR_ROWS}Total,{n},2\n", f"{n}.csv") for n in (5, 6)]
    assert analyze(paths, allow="repeats").counts["used"] == 10


def test_total_row_is_detected_in_data_frame():
    frame = pl.DataFrame({"observed": [1.25, 2.5, 4, 3.5, 11], "predicted": [2, 3, 1, 2, 8]})
    assert "row 5: " in get_error_message(frame)


@pytest.mark.parametrize(
    "text",
    [
        ITEM_HEADER + TWELVE_ROWS + "x,78,90\n",
        ITEM_HEADER + TWELVE_ROWS + "Mean,6.5,7.5\n",
        SUBJECT_HEADER + "Mean,6.5,7.5\n" + TWELVE_ROWS,
        ITEM_HEADER + TWELVE_ROWS + "Subtotal,78,90\n" + FOUR_ROWS * 5,
    ],
)
def test_total_row_is_detected_across_batches(text, set_limits):
    set_limits(BLOCK_BYTES=32)
    assert "--allow totals" in get_error_message(text)


def test_ordinary_label_causes_no_second_read(monkeypatch):
    read_count = 0
    iter_batches = DelimitedTable.iter_batches

    def count_reads(*arguments, **keywords):
        nonlocal read_count
        read_count += 1
        return iter_batches(*arguments, **keywords)

    monkeypatch.setattr(DelimitedTable, "iter_batches", count_reads)
    analyze(ITEM_HEADER + "x,3,1\n" + TWELVE_ROWS)
    expected_count = read_count
    analyze(ITEM_HEADER + "Total,3,1\n" + TWELVE_ROWS)
    assert read_count == 2 * expected_count


def test_random_counts_are_not_total_rows():
    rng = random.Random(4)
    for _ in range(40):
        rows = [(rng.randint(1, 9), rng.randint(1, 9)) for _ in range(rng.randint(20, 40))]
        frame = pl.DataFrame(rows, schema=["observed", "predicted"], orient="row")
        assert analyze(frame).counts["used"] == len(rows)
