"""Automatic input rules: what each rejects, what it must accept, and whether its hint works."""

import random
import re
import shlex
from functools import partial

import polars as pl
import pytest
from conftest import (
    analyze,
    format_nonmem_table,
    get_column,
    get_error_message,
    get_exclusion_counts,
    get_finding_codes,
    get_overall_row,
    render_report,
    write_file,
)

from prederr.readers.delimited import DelimitedTable

PK_COLUMNS = {"observed": "DV", "predicted": "PRED"}


def get_suggested_value(message, flag):
    """Return the value that the error `message` suggests for `flag`."""
    return shlex.split(re.search(rf"{flag}[ =]('.*?'|[^ ,]*[^ ,.])", message)[1])[0]


@pytest.mark.parametrize(
    ("text", "used"),
    [
        ("MDV,y,p\n1,0,4\n0,3,1\n", 1),
        ("EVID,AMT,y,p\n2,0,0,4\n0,9,0,4\n0,0,3,1\n", 1),
        ("ID,TIME,AMT,IPRED,y,p\n1,0,9,0,0,4\n1,1,0,0,3,1\n", 1),
        ("popPred,censored,y,p\n1,1,2,4\n1,0,3,1\n", 1),
        ("MDV,BLOQ,F_FLAG,y,p\n0,1,0,2,4\n0,0,1,2,4\n0,0,0,3,1\n", 1),
        # Not pharmacometric: a sales amount, a survival flag, and an unrelated EVID column.
        ("id,time,amt,pred,y,p\n1,1,20,0,3,1\n1,2,35,0,4,2\n", 2),
        ("cens,y,p\n1,3,1\n0,4,2\n", 2),
        ("evid,y,p\n17,3,1\n18,4,2\n", 2),
    ],
)
def test_dose_rules_apply_with_any_observed_column_name(text, used):
    row = get_overall_row(analyze(text, observed="y", predicted="p"))
    assert (row["n"], row["bias"]) == (used, 2)


def test_every_dose_rule_applies_without_mdv():
    rows = [(100, 0, 0, 0), (0, 0, 0, 0), (0, 9, 8, 1), (0, 0, 6, 0)]
    result = analyze(format_nonmem_table("AMT CP PRED RES", rows), observed="CP", predicted="PRED")
    assert result.excluded["record"].to_list() == [1, 4]


def test_ambiguous_amount_is_resolved_by_either_hint():
    text = "ID,TIME,AMT,y,PRED\n1,1,0,30,28\n1,2,5,80,40\n1,3,.,3,1\n1,4,,4,2\n"
    options = {"observed": "y", "predicted": "PRED"}
    message = get_error_message(text, **options)
    assert (
        analyze(text, ignore=get_suggested_value(message, "--ignore"), **options).counts["used"]
        == 4
    )
    where = shlex.split(message.partition("--where ")[2].removesuffix("."))[0]
    assert analyze(text, where=where, **options).counts["used"] == 3


def test_likelihood_row_hint_gives_correct_bias():
    rows = [(0, 0, 0), (9, 8, 1), (0.5, 0.93, 0), (5, 2, 3)]
    text = format_nonmem_table("DV PRED RES", rows)
    message = get_error_message(text, **PK_COLUMNS)
    assert message.index("--censored") < message.index("--dose-rule")
    result = analyze(text, censored=get_suggested_value(message, "--censored"), **PK_COLUMNS)
    assert get_exclusion_counts(result) == {"non_observation": 1, "censored": 1}
    assert get_overall_row(result)["bias"] == 2
    with_mdv = format_nonmem_table("MDV DV PRED RES", [(0, *row) for row in rows[1:]])
    assert "may be a likelihood" in get_error_message(with_mdv, **PK_COLUMNS)
    assert analyze(with_mdv, censored="RES == 0", **PK_COLUMNS).counts["used"] == 2
    assert analyze(with_mdv, ignore="RES", **PK_COLUMNS).counts["used"] == 3


def test_lloq_column_is_not_a_censoring_flag():
    text = "DV,PRED,BLQ\n9,8,5\n4,1,5\n4,1,2\n4,2,\n"
    assert analyze(text, lloq="BLQ", **PK_COLUMNS).excluded["record"].to_list() == [2]
    assert "--ignore BLQ" in get_error_message("DV,PRED,BLQ\n9,8,5\n", **PK_COLUMNS)
    assert "No automatic rule read 'BLQ'" in render_report(
        analyze(text, ignore="BLQ", **PK_COLUMNS)
    )
    assert "no column 'BQL'" in get_error_message(text, ignore="BQL", **PK_COLUMNS)


def test_censored_prediction_is_not_counted_as_unpredicted():
    result = analyze("observed,predicted\n45,<40\n80,82\n")
    assert get_exclusion_counts(result) == {"censored": 1}
    assert result.counts["unpredicted"] == 0


@pytest.mark.parametrize("marker", ["DVID", "CMT", "YTYPE"])
def test_mixed_outcomes_require_outcome_or_ignore_option(marker):
    text = f"DV,PRED,{marker}\n5,4,1\n90,60,2\n"
    assert f"--outcome {marker}" in get_error_message(text, by=marker, **PK_COLUMNS)
    assert get_column(analyze(text, outcome=marker, **PK_COLUMNS), "overall", "bias") == [1, 30]
    assert get_overall_row(analyze(text, ignore=marker, **PK_COLUMNS))["bias"] == 15.5


def test_compartment_sign_is_ignored():
    text = "DV,PRED,CMT,MDV\n5,4,3,0\n7,4,-3,0\n0,4,2,1\n9,4,-2,0\n"
    result = analyze(text, outcome="CMT", **PK_COLUMNS)
    assert result.tables["overall"].select("outcome", "n").rows() == [("-2", 1), ("3", 2)]
    assert analyze(text, where="CMT in 3,-3", **PK_COLUMNS).counts["used"] == 2


def build_flow_csv(code, predicted="30"):
    rows = "".join(f"{20 + n},{19 + n}\n" for n in range(20))
    return f"observed,predicted\n{rows}{code},{predicted}\n"


@pytest.mark.parametrize(
    "code",
    [
        *("-9999", "-999", "-99", "9999", "99999", "-999.9", "1e20", "999", "-9.99", "-999.25"),
        *("9.99e33", "-9.999e9", "9.9999e35", "9e99", "999900", "9999999999999", "-32768", "65535"),
        *("9.97e36", "9.9692e+36", "9.969209968386869e36", "-3.4e38", "3.4028235e38"),
    ],
)
def test_sentinel_value_raises_unless_declared_or_allowed(code):
    message = get_error_message(build_flow_csv(code))
    assert "line 22" in message
    assert (
        get_overall_row(
            analyze(build_flow_csv(code), missing=get_suggested_value(message, "--missing"))
        )["rmse"]
        == 1
    )
    assert analyze(build_flow_csv(code), allow="missing-codes").counts["used"] == 21


def test_sentinel_values_in_predictions_and_typed_columns_raise():
    assert "prediction of 'predicted' for this record is -999" in get_error_message(
        build_flow_csv("30", "-999")
    )
    assert "-9999" in get_error_message("observed,predicted\n-9999,-8000\n-9999,-9000\n")
    assert "-99" in get_error_message("observed,predicted\n-99,-90\n5000,5100\n")
    assert "-99" in get_error_message("observed,predicted\n-99,-9\n-20,-18\n30,31\n")
    frame = pl.DataFrame({"observed": [3, 9.96921e36], "predicted": [1, 1]}, strict=False)
    message = get_error_message(frame.cast(pl.Float32))
    assert (
        analyze(frame.cast(pl.Float32), missing=get_suggested_value(message, "--missing")).counts[
            "used"
        ]
        == 1
    )


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (build_flow_csv("999", "950"), {}),
        (build_flow_csv("9999", "9000"), {}),
        (build_flow_csv("-9.99", "-9.5"), {}),
        (build_flow_csv("99.9"), {}),
        ("observed,predicted\n999,990\n999,1010\n", {}),
        ("observed,predicted\n-99,-80\n-140,-130\n20,22\n", {}),
        (build_flow_csv("-9999"), {"where": "observed > 0"}),
        (build_flow_csv("-9999", "NA"), {}),
        (build_flow_csv("-9999"), {"scale": "ln"}),
    ],
)
def test_plausible_or_excluded_sentinel_values_are_accepted(text, options):
    assert get_overall_row(analyze(text, **options))["mae"] < 100


@pytest.mark.parametrize("block_bytes", [32, 1 << 20])
def test_999_at_twice_the_other_values_raises_from_three_occurrences(block_bytes, set_limits):
    set_limits(BLOCK_BYTES=block_bytes)
    rows = "120,118\n135,140\n499,470\n140,131\n999,125\n"
    assert analyze("observed,predicted\n" + rows * 2).counts["used"] == 10
    assert "line 6: " in get_error_message("observed,predicted\n" + rows * 3)
    assert analyze("observed,predicted\n" + rows * 3 + "500,480\n").counts["used"] == 16


@pytest.mark.parametrize("name", ["censored", "BLQ", "bql", "BLOQ"])
def test_censoring_flag_applies_in_any_file_unless_ignored(name):
    text = f"{name},observed,predicted\n0,10,9\n1,0.5,0.1\n"
    assert get_exclusion_counts(analyze(text)) == {"censored": 1}
    assert analyze(text, ignore=name).counts["used"] == 2


@pytest.mark.parametrize(
    "text",
    [
        "EVID,MDV,BLQ,DV,PRED\n1,1,1,0,0\n0,0,0,10,9\n0,1,1,0,0.1\n0,1,1,.,.\n",
        "AMT,MDV,CENS,DV,PRED\n5,1,1,0,0\n0,0,0,10,9\n.,1,1,0,0.1\n0,1,-1,90,95\n",
        "EVID,MDV,DV,PRED\n1,1,.,0\n0,0,10,9\n0,1,<0.5,0.1\n0,1,BLQ,0.1\n",
        format_nonmem_table(
            "EVID BLQ DV PRED RES",
            [(1, 1, 0, 0, 0), (0, 0, 10, 9, 1), (0, 1, 0, 0.1, 0), (0, 1, 0, 0.2, 0)],
        ),
    ],
)
def test_censored_sample_is_not_counted_as_dose(text):
    result = analyze(text, **PK_COLUMNS)
    assert result.excluded["reason"].to_list() == ["non_observation", "censored", "censored"]


@pytest.mark.parametrize("dose_rule", ["auto", "none"])
@pytest.mark.parametrize(
    "text",
    [
        "C,ID,DV,PRED\n.,1,10,5\nC,1,8,8\nCX,1,high,6\n,2,20,15\n",
        "ID,DV,PRED\n1,10,5\n#1,8,8\n# 1,6,6\n2,20,15\n",
    ],
)
def test_commented_rows_are_not_observations(text, dose_rule):
    result = analyze(text, subject="ID", where="ID < 5", dose_rule=dose_rule, **PK_COLUMNS)
    assert get_exclusion_counts(result)["non_observation"] == 2
    assert get_overall_row(result)["mae"] == 5


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("lot,observed,predicted\n#1,3,1\n#2,4,2\n", {}),
        ("C,observed,predicted\nC,3,1\nB,4,2\n", {}),
        ("arm,C,DV,PRED\nC,C,3,1\nB,B,4,2\n", PK_COLUMNS),
        ("arm,DV,PRED\n#N/A,3,1\nB,4,2\n", PK_COLUMNS),
        ("C,DV,PRED\nC,3,1\nB,4,2\n", {"ignore": "C", **PK_COLUMNS}),
    ],
)
def test_comment_characters_elsewhere_are_data(text, options):
    assert analyze(text, **options).counts["used"] == 2


def test_single_zero_in_nonmem_table_without_dose_column_raises():
    text = format_nonmem_table("DV PRED", [(n, n + 1) for n in range(30)])
    assert "0 in 1 of 30 rows" in get_error_message(text, **PK_COLUMNS)
    assert analyze(text, dose_rule="none", **PK_COLUMNS).counts["used"] == 30


@pytest.mark.parametrize("block_bytes", [128, 1 << 20])
def test_rounded_subject_raises_only_if_its_time_restarts(block_bytes, set_limits):
    set_limits(BLOCK_BYTES=block_bytes)

    def build_table(subjects, event):
        times_and_events = [(1, 0), (2, 0), (0, event), (2, 0)]
        rows = [(s, *row, 5 + row[0], 4) for s, row in zip(subjects, times_and_events, strict=True)]
        return format_nonmem_table("ID TIME EVID DV PRED", rows)

    options = {"subject": "ID", **PK_COLUMNS}
    merged = build_table([100001, 100001, 100002, 100002], event=1)
    assert "line 5: The time restarts within subject '100000'" in get_error_message(
        merged, **options
    )
    assert analyze(merged, ignore="TIME", **options).counts["used"] == 3
    with_reset = analyze(build_table([100010] * 4, event=4), **options)
    assert "suspect_subjects" in get_finding_codes(with_reset)
    assert analyze(build_table([7] * 4, event=1), **options).counts["used"] == 3


def test_monolix_occasions_form_one_subject():
    rows = "1#1,9,8\n1#2,7,8\n2#1,5,4\n"
    options = {"subject": "id", "observed": "y"}
    result = analyze(f"id,y,popPred\n{rows}", predicted="popPred", **options)
    assert result.tables["subjects"].select("subject", "n").rows() == [("1", 2), ("2", 1)]
    assert analyze(f"id,y,predicted\n{rows}", **options).counts["subjects"] == 3


def test_numeric_missing_token_does_not_apply_to_subjects_or_keys():
    text = "subject,t,observed,predicted\n99,99,3,1\n99,1,99,1\n"
    predictions_path = write_file("subject,t,predicted\n99,99,1\n", "p.csv")
    assert get_column(
        analyze(text, missing=99, key="t", predictions=predictions_path), "subjects", "n"
    ) == [1]


def test_where_in_with_decimal_commas():
    text = "dose;observed;predicted\n0,5;10,5;11\n2;10;20\n3;4;5\n"
    for where in ('dose in "0,5",2', "dose in 0.5,2"):
        assert analyze(text, where=where).counts["used"] == 2


VERSIONS = "subject,v,observed,predicted\n1.1,1.1,10,9\n1.10,1.10,10,15\n2,2,10,10\n2,2.0,10,8\n"


def test_version_labels_are_not_merged_as_numbers():
    strata = analyze(VERSIONS, by="v").tables["strata"].filter(weighting="record")
    assert strata.select("level", "bias").rows() == [("1.1", 1), ("1.10", -5), ("2", 1)]
    assert get_overall_row(analyze(VERSIONS, where="subject == 1.10"))["bias"] == -5
    assert get_overall_row(analyze(VERSIONS, where="v == '1.1'"))["bias"] == 1
    assert "suspect_condition" in get_finding_codes(analyze(VERSIONS, where="v == 1.1"))


def test_numeric_level_spellings_merge_across_files():
    files = [write_file(f"v,observed,predicted\n{v},3,1\n", f"{v}.csv") for v in ("0.5", "0.50")]
    assert get_column(analyze(files, by="v", where="v == 0.5"), "strata", "n") == [2]


def test_unmatched_condition_gives_finding():
    text = "site,observed,predicted\nNorth,3,1\nSouth,4,1\n"
    assert "suspect_condition" in get_finding_codes(analyze(text, where="site != north"))
    assert "suspect_condition" not in get_finding_codes(analyze(text, where="site != North"))


@pytest.mark.parametrize("option", ["by", "weight", "time", "lloq"])
def test_duplicates_conflict_in_any_used_column(option):
    text = "t,x,observed,predicted\n1,1,3,1\n1,2,3,1\n"
    assert "other values" in get_error_message(text, key="t", duplicates="drop", **{option: "x"})
    assert analyze(text, key="t", duplicates="drop").counts["used"] == 1


@pytest.mark.parametrize(
    "time", ["2024-07-05T02:00:00+02:00", "2024-07-04 19:00-05", "2024/07/05 00:00:00 UTC"]
)
def test_keys_for_the_same_instant_match(time):
    instant = pl.Series(["2024-07-05 00:00+00:00"]).str.to_datetime()
    data = pl.DataFrame({"t": instant.dt.convert_time_zone("Europe/London"), "observed": [3]})
    predictions_path = write_file(f"t,predicted\n{time},1\n", "p.csv")
    assert get_overall_row(analyze(data, predictions=predictions_path, key="t"))["bias"] == 2


def test_no_match_error_shows_example_keys():
    predictions_path = write_file("k,predicted\nrow-1,1\n", "p.csv")
    message = get_error_message("k,observed\n1,3\n", predictions=predictions_path, key="k")
    assert "k '1'" in message and "k 'row-1'" in message


def test_rounded_nonmem_keys_are_reported():
    table = write_file(format_nonmem_table("ROW PRED", [(1, 1), (123456, 1)]), "t")
    options = {"predictions": table, "key": "ROW", "predicted": "PRED"}
    assert "rounded_keys" in get_finding_codes(analyze("ROW,observed\n1,3\n123456,3\n", **options))
    assert "five digits" in get_error_message("ROW,observed\n123456,3\n", **options)
    assert "five digits" in get_error_message(
        format_nonmem_table("ROW DV PRED", [(100001, 3, 1), (100002, 4, 1)]),
        key="ROW",
        **PK_COLUMNS,
    )


@pytest.mark.parametrize(("copy", "differs"), [("3.14", False), ("3", False), ("3.2", True)])
def test_observations_in_a_predictions_file_are_compared(copy, differs):
    predictions_path = write_file(f"k,observed,predicted\n1,{copy},1\n", "p.csv")
    result = analyze("k,observed\n1,3.14159\n", predictions=predictions_path, key="k")
    assert ("observed_differs" in get_finding_codes(result)) == differs


def test_repeated_observation_gives_finding():
    text = "subject,t,observed,predicted\nA,1,3,1\nA,{},3,2\n"
    assert "repeated_observations" in get_finding_codes(analyze(text.format(1), time="t"))
    assert "repeated_observations" not in get_finding_codes(analyze(text.format(2), time="t"))


@pytest.mark.parametrize("name", ["IPRED", "CIPREDI", "indivPred_mode", "PRED", "lipred"])
def test_individual_predictions_give_finding(name):
    result = analyze(f"observed,{name}\n3,1\n", predicted=name)
    assert ("fitted_predictions" in get_finding_codes(result)) == (name not in ("PRED", "lipred"))


@pytest.mark.parametrize("memory_bytes", [0, 1 << 20])
def test_repeats_are_counted_across_batches_and_partitions(memory_bytes, set_limits):
    set_limits(BLOCK_BYTES=256, PARTITION_HASHES=40, STORE_MEMORY_BYTES=memory_bytes)
    rng = random.Random(1)
    choices = ("ABC", "1234", "567", ["1", "2", ""], "xy")
    rows = [tuple(map(rng.choice, choices)) for _ in range(300)]
    text = "subject,t,observed,predicted,note\n" + "".join(",".join(row) + "\n" for row in rows)
    used_rows = [row for row in rows if row[3]]
    messages = {finding.code: finding.message for finding in analyze(text, time="t").findings}
    repeated_row_count = len(used_rows) - len(set(used_rows))
    repeated_observation_count = len(used_rows) - len({row[:3] for row in used_rows})
    assert messages["repeated_rows"].startswith(f"{repeated_row_count} used rows")
    assert f" {repeated_observation_count} used records" in messages["repeated_observations"]


def test_default_run_parses_the_file_once(monkeypatch, set_limits):
    set_limits(BLOCK_BYTES=256)
    parsed_row_counts = []
    iter_batches = DelimitedTable.iter_batches

    def parse_and_count(read_cells):
        cells = read_cells()
        parsed_row_counts.append(len(cells))
        return cells

    def iter_counted_batches(*arguments, **keywords):
        return (partial(parse_and_count, batch) for batch in iter_batches(*arguments, **keywords))

    monkeypatch.setattr(DelimitedTable, "iter_batches", iter_counted_batches)
    result = analyze("subject,site,observed,predicted\n" + "A,north,3,1\nB,east,4,2\n" * 200)
    assert "repeated_rows" in get_finding_codes(result)
    # The detection of the decimal separator and of column types each sample the first block.
    assert 400 <= sum(parsed_row_counts) <= 400 + 2 * max(parsed_row_counts) < 450


def test_all_subjects_missing_raises():
    assert "1 missing_subject" in get_error_message("subject,observed,predicted\n,3,1\n")


def test_sparse_observations_give_no_scale_mismatch():
    rows = "".join(f"{2 * (n % 6 == 0)},{0.3 + n / 2000}\n" for n in range(200))
    assert "scale_mismatch" not in get_finding_codes(analyze(f"observed,predicted\n{rows}"))


def test_sentinel_value_in_weights_raises():
    assert "weight for this record is 9999" in get_error_message(
        "w,observed,predicted\n1,3,1\n9999,4,1\n", weight="w"
    )


def test_mixed_compartment_hint_keeps_both_signs():
    text = "DV,PRED,CMT\n5,4,3\n7,4,-3\n9,4,4\n"
    result = analyze(
        text,
        where=get_suggested_value(get_error_message(text, **PK_COLUMNS), "--where"),
        **PK_COLUMNS,
    )
    assert result.counts["used"] == 2


def test_full_width_digits_are_numbers_in_keys_too():
    predictions_path = write_file("k,predicted\n１．５,１\n", "p.csv")
    assert (
        get_overall_row(analyze("k,observed\n1.5,3\n", predictions=predictions_path, key="k"))[
            "bias"
        ]
        == 2
    )
