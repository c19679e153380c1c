"""The commands that `prederr columns` and missing-column errors suggest."""

import json

import pytest
from conftest import SAMPLES, get_error_message, run_shell, write_file

from prederr.cli.describe import describe_files
from prederr.config.options import Options


@pytest.mark.parametrize(
    ("files", "expected_text"),
    [
        ("study.tab", "284 records from 40 subjects"),
        ("study_long.csv", "'covariate' ranks first of 2 models"),
        ("runs/*.csv", "'covariate' ranks first of 2 models"),
        ("forecasts.csv", "240 records of 2 outcomes"),
    ],
)
def test_columns_suggests_runnable_command(files, expected_text):
    description = run_shell(f"prederr columns {files}", cwd=SAMPLES).stdout
    assert expected_text in run_shell(description.partition("Try: ")[2], cwd=SAMPLES).stdout


def test_columns_does_not_suggest_quantile_columns_as_models():
    write_file("unique_id,ds,y,ETS,ETS-lo-80,ETS-q-10,ETS-median\n1,2,3,4,5,6,7\n")
    assert run_shell("prederr columns d.csv").stdout.count("--predicted") == 1


@pytest.mark.parametrize(
    ("header", "expected_text"),
    [
        ("id,time,CONC,popPred", "--subject id --observed CONC --predicted popPred"),
        ("unique_id,ds,y,ETS", "--subject unique_id --observed y --predicted ETS"),
        ("a,b,y_true,y_pred", "--observed y_true --predicted y_pred"),
        ("ID,DV,IPRED,eta.cl", "like nlmixr2"),
    ],
)
def test_missing_column_error_suggests_known_layout(header, expected_text):
    assert expected_text in get_error_message(f"{header}\n1,2,3,4\n")


ACTUALS = "unique_id,ds,y,price\nA,2024-01-02,10,1\nA,2024-01-03,20,1\n"
FORECASTS = (
    "unique_id,ds,cutoff,ETS,Naive\n"
    "A,2024-01-02,2024-01-01,9,5\nA,2024-01-03,2024-01-01,19,5\nA,2024-01-03,2024-01-02,19,10\n"
)


@pytest.mark.parametrize(
    ("contents", "expected_flags", "record_count"),
    [
        (
            ["unique_id,ds,cutoff,y,ETS,store\nA,3,1,10,9,x\nA,3,2,10,9,x\nA,4,2,12,11,x\n"],
            "--subject unique_id --observed y --predicted ETS --time ds --origin cutoff",
            3,
        ),
        (
            [
                ",ds,yhat,yhat_lower,yhat_upper,y,cutoff\n"
                "0,2024-01-03,9,8,11,10,2024-01-01\n1,2024-01-03,9,7,11,10,2024-01-02\n"
            ],
            "--observed y --predicted yhat --time ds --origin cutoff",
            2,
        ),
        (
            [FORECASTS, ACTUALS],
            "1.csv --predictions 0.csv --subject unique_id --observed y --predicted ETS"
            " --predicted Naive --time ds --origin cutoff",
            3,
        ),
        (
            [ACTUALS, "unique_id,ds,ETS\nA,2024-01-03,19\nA,2024-01-02,9\n"],
            "--predicted ETS --key ds --time ds",
            2,
        ),
        (
            ["date,actual\n2024-01-02,10\n", "date,origin,forecast\n2024-01-02,2024-01-01,9\n"],
            "--observed actual --predicted forecast --time date --origin origin",
            1,
        ),
        (
            [f"date,qobs,qsim\n2024-01-01,{n + 1},{n}\n2024-01-02,4,3\n" for n in (5, 7)],
            "--file-column file --subject file --observed qobs --predicted qsim --time date",
            4,
        ),
        (
            [f"date,observed,predicted\n2024-01-0{n},{n + 1},{n}\n" for n in (5, 7)],
            "0.csv 1.csv --units",
            2,
        ),
        (["quantile,observed,predicted\n0.1,9,2\n0.5,9,8\n"], "--where 'quantile == 0.5'", 1),
        (["mpg,.pred,id,.row,penalty,.config\n21,20,Fold1,1,0.1,a\n"], "--observed mpg", 1),
        (["id,.pred,.row,penalty,mpg,.config\nFold1,20,1,0.1,21,a\n"], "--observed mpg", 1),
        ([".pred,.resid,cyl,mpg,hp\n20,1,20,21,110\n"], "--observed mpg", 1),
    ],
)
def test_suggested_command_scores_layout(contents, expected_flags, record_count):
    paths = [write_file(content, f"{index}.csv") for index, content in enumerate(contents)]
    command = describe_files(Options(files=tuple(paths))).partition("Try: ")[2].strip()
    assert expected_flags in command
    result = json.loads(run_shell(f"{command} --format json").stdout)
    first_model = result["tables"]["overall"][0]
    assert (first_model["n"], first_model["bias"]) == (record_count, 1)


def test_suggested_command_repeats_reading_options():
    write_file("observed,predicted,µ\n3,1,0\n".encode("cp1252"))
    description = describe_files(Options(files=("d.csv",), encoding="cp1252"))
    assert "report d.csv --encoding cp1252" in description


def test_ambiguous_dates_add_date_format_placeholder():
    write_file("ds,y,yhat\n01/02/2024,3,1\n")
    assert "--date-format FORMAT" in describe_files(Options(files=("d.csv",)))


def test_suggested_command_repeats_date_format():
    write_file("ds,y,yhat\n2024-02-01,3,1\n")
    options = Options(files=("d.csv",), date_format="%d/%m/%Y")
    assert "--date-format %d/%m/%Y" in describe_files(options)
