"""Declare every option once, as a field of `Options`, and serialize option values."""

from dataclasses import dataclass, field, fields
from typing import Any

from prederr import limits
from prederr.config import converters
from prederr.config.converters import Cut, PredictionsFile, Stratifier


@dataclass(frozen=True, kw_only=True)
class OptionInfo:
    """The declaration of an option's flag, config key, Python keyword and reference entry."""

    help_group: str
    # The placeholder for the value in the help; empty for a Boolean flag.
    metavar: str
    choices: tuple[str, ...]
    help: str
    convert: converters.Converter
    default: Any
    repeatable: bool
    # True if reports omit the option, so that their content is independent of their destination.
    is_output_only: bool
    # False if the option is available only in a config file and in Python.
    has_flag: bool

    @property
    def is_boolean(self) -> bool:
        """Whether the flag takes no value."""
        return not self.metavar


def declare_option(
    help_group: str,
    metavar_or_choices: str | tuple[str, ...],
    help: str,
    *,
    convert: converters.Converter = converters.parse_text,
    default: object = None,
    repeatable: bool = False,
    is_output_only: bool = False,
    has_flag: bool = True,
) -> Any:
    """Return a dataclass field whose metadata holds the `OptionInfo` made from the arguments.

    If `metavar_or_choices` is a tuple, it lists the allowed values and determines the converter.
    """
    choices: tuple[str, ...] = ()
    if isinstance(metavar_or_choices, tuple):
        choices = metavar_or_choices
        convert = converters.make_choice_parser(choices)
        metavar = "|".join(choices)
    else:
        metavar = metavar_or_choices
    if repeatable and default is None:
        default = ()
    option = OptionInfo(
        help_group=help_group,
        metavar=metavar,
        choices=choices,
        help=help,
        convert=convert,
        default=default,
        repeatable=repeatable,
        is_output_only=is_output_only,
        has_flag=has_flag,
    )
    return field(default=default, metadata={"option": option})


# The titles of the option groups in --help.
FIRST_RUN = "For a first run"
COLUMNS = "Columns and error definition"
MODELS = "Models and outcomes"
READING = "Reading and selecting rows"
GROUPING = "Ranges and strata"
FORECASTS = "Forecasts"
STATISTICS = "Statistics"
OUTPUT = "Output"
AUTOMATION = "Automation"
HELP_GROUPS = (
    FIRST_RUN,
    COLUMNS,
    MODELS,
    READING,
    GROUPING,
    FORECASTS,
    STATISTICS,
    OUTPUT,
    AUTOMATION,
)

SCALES = ("linear", "ln", "log10")
VALUE_ROLES = ("observed", "predicted")
SECTIONS = (
    "gates",
    "baseline",
    "overall",
    "comparison",
    "ranges",
    "strata",
    "time",
    "subjects",
    "largest",
    "exclusions",
    "methods",
    "provenance",
)
ALLOWANCES = (
    "totals",
    "missing-codes",
    "repeats",
    "dependence",
    "undefined-metrics",
    "missing-models",
    "different-baseline",
)
DEFAULT_QUANTILES = 4
# Repeatable options that are serialized as a scalar unless they have several values.
SCALAR_IF_SINGLE = ("subject", "observed", "units", "predictions")


@dataclass(frozen=True)
class Options:
    """The parsed options of a run. `get_outcome_options` derives those of a single outcome."""

    files: tuple[str, ...] = declare_option(
        READING,
        "FILE",
        "Data files, read as one data set. - is standard input.",
        convert=converters.parse_path,
        repeatable=True,
    )

    subject: tuple[str, ...] = declare_option(
        FIRST_RUN,
        "COL",
        "The column that identifies the subject: a patient, device, series or other group of "
        "related records. For a date column, date=month treats each calendar month as one "
        "subject. Default: the column 'subject', if it exists.",
        repeatable=True,
    )
    observed: tuple[str, ...] = declare_option(
        FIRST_RUN,
        "COL",
        "The column of observed values. Several columns are separate outcomes, each with its "
        "own --predicted.",
        default=("observed",),
        repeatable=True,
    )
    predicted: tuple[str, ...] = declare_option(
        FIRST_RUN,
        "COL",
        "The column of predicted values; one for each model.",
        default=("predicted",),
        repeatable=True,
    )
    units: tuple[str, ...] = declare_option(
        FIRST_RUN,
        "[OUTCOME=]TEXT",
        "Required. The units of the observed values: any label, such as mg/L, or unitless.",
        repeatable=True,
    )
    predicted_units: str | None = declare_option(
        COLUMNS,
        "TEXT",
        "The units of the predictions, if they differ. Predictions are converted to --units.",
    )
    sign: str = declare_option(
        COLUMNS,
        ("observed-minus-predicted", "predicted-minus-observed"),
        "The definition of the error.",
        default="observed-minus-predicted",
    )
    scale: str = declare_option(
        COLUMNS, SCALES, "The scale on which errors are computed.", default="linear"
    )
    input_scale: str = declare_option(
        COLUMNS,
        SCALES,
        "The scale of the values in the input, if they are already logarithms.",
        default="linear",
    )
    key: tuple[str, ...] = declare_option(
        COLUMNS,
        "COL",
        "A column that, together with the subject, identifies a record.",
        repeatable=True,
    )
    duplicates: str = declare_option(
        COLUMNS,
        ("refuse", "drop", "first", "last"),
        "How to treat records with the same key: refuse the input, drop exact copies, or keep"
        " the first or the last by --time (else by file order).",
        default="refuse",
    )
    predictions: tuple[PredictionsFile, ...] = declare_option(
        MODELS,
        "[NAME=]FILE",
        "A file with one model's predictions, joined to the data on the subject and --key.",
        convert=converters.parse_predictions_file,
        repeatable=True,
    )
    time: str | None = declare_option(
        COLUMNS,
        "COL",
        "The column of times (numbers, dates or durations), for charts over time and for "
        "the metric divergence.",
    )
    origin: str | None = declare_option(
        FORECASTS,
        "COL",
        "When each forecast was made. Needs --time, and adds the column 'horizon' (time − origin).",
    )
    history: str | None = declare_option(
        FORECASTS,
        "FILE",
        "Past observations, with the same subject, time and observed columns, for mase and rmsse.",
        convert=converters.parse_path,
    )
    season: int = declare_option(
        FORECASTS,
        "M",
        "The lag, in time steps, of the naive forecast that scales mase and rmsse.",
        convert=converters.make_integer_parser(1, 10**6),
        default=1,
    )
    weight: str | None = declare_option(
        COLUMNS,
        "COL",
        "The column of case weights, such as exposure. A weight of 0 excludes the record.",
    )
    prediction_interval: tuple[str, str] | None = declare_option(
        COLUMNS,
        "LOW,HIGH",
        "The columns with the lower and upper limit of each prediction. {model} stands for the "
        "model's name.",
        convert=converters.parse_column_pair,
    )

    model_column: str | None = declare_option(
        MODELS,
        "COL",
        "The column that names the model, in a file with one row per model and record.",
    )
    observed_from: str | None = declare_option(
        MODELS,
        "LEVEL",
        "The value of --model-column that marks the rows with observations. In those rows, the "
        "--predicted column holds the observed value.",
        convert=converters.parse_token,
    )
    reference: str | None = declare_option(
        MODELS,
        "MODEL",
        "The model that the others are compared with. Default: the first model. --require skips a "
        "model that you name here; it skips the default only in rules that compare with the "
        "reference.",
        convert=converters.parse_token,
    )
    primary: str = declare_option(
        MODELS,
        "METRIC",
        "The metric for the summary, the ranking and the charts, such as subject.mae or "
        "'median(mdape)'.",
        default="record.rmse",
    )
    outcome: str | None = declare_option(
        MODELS,
        "COL",
        "The column that names the measured quantity. Each of its values is analysed separately.",
    )
    outcomes: frozendict[str, frozendict[str, Any]] = declare_option(
        MODELS,
        "NAME",
        "Options for one outcome, as a table in a config file.",
        default=frozendict(),
        has_flag=False,
    )

    where: tuple[str, ...] = declare_option(
        READING,
        "CONDITION",
        "Keep only the rows that meet 'COL OP VALUE' (OP is == != < <= > >=) or 'COL in A,B'.",
        repeatable=True,
    )
    missing: tuple[str, ...] = declare_option(
        READING,
        "TOKEN",
        "An additional missing-value code, such as --missing=-99.",
        convert=converters.parse_token,
        repeatable=True,
    )
    dose_rule: str = declare_option(
        READING,
        ("auto", "none"),
        "Whether to detect and skip dose rows in pharmacometric files.",
        default="auto",
    )
    lloq: float | str | None = declare_option(
        READING,
        "NUMBER|COL",
        "The lower limit of quantification, in --units. Observations below it are censored: "
        "counted, but not scored.",
        convert=converters.parse_number_or_column,
    )
    censored: tuple[str, ...] = declare_option(
        READING,
        "CONDITION",
        "Treat rows that meet this condition, written as for --where, as censored.",
        repeatable=True,
    )
    ignore: tuple[str, ...] = declare_option(
        READING,
        "COL",
        "A column that automatic detection (of doses, censoring flags or models) must not use.",
        repeatable=True,
    )
    allow: tuple[str, ...] = declare_option(
        READING,
        ALLOWANCES,
        "Disable the check for total rows (totals), missing-value codes (missing-codes), pooled "
        "models (repeats) or correlated records (dependence). The other choices let rules pass "
        "despite an undefined metric, a missing model or different baseline data.",
        repeatable=True,
    )
    encoding: str = declare_option(
        READING,
        "NAME",
        "The encoding of text files.",
        convert=converters.parse_encoding,
        default="utf-8",
    )
    separator: str | None = declare_option(
        READING,
        "CHAR",
        "The field separator, if it cannot be detected from the header.",
        convert=converters.parse_separator,
    )
    decimal: str | None = declare_option(
        READING,
        ("point", "comma"),
        "The decimal separator, if it cannot be detected from the numbers.",
    )
    date_format: str | None = declare_option(
        READING,
        "FORMAT",
        "A strftime format such as %d/%m/%Y, for dates with ambiguous day and month.",
    )
    file_column: str | None = declare_option(
        READING, "NAME", "Add a column with the name of each input file, without its extension."
    )
    sheet: str | None = declare_option(
        READING, "NAME", "The sheet to read from a workbook.", convert=converters.parse_token
    )

    cuts: tuple[Cut, ...] | None = declare_option(
        FIRST_RUN,
        "15,25",
        "Cutpoints, in --units, that divide the values into ranges. A value equal to a cutpoint"
        " belongs to the upper range; write <=25 to put it in the lower one.",
        convert=converters.parse_cuts,
    )
    labels: tuple[str, ...] | None = declare_option(
        GROUPING, "low,middle,high", "A name for each range.", convert=converters.parse_labels
    )
    cuts_reason: str | None = declare_option(
        GROUPING, "TEXT", "The reason for these cutpoints, quoted in the report."
    )
    quantiles: int | None = declare_option(
        GROUPING,
        "K",
        "Divide the values into K ranges of about equal size. Without --cuts, the default is 4.",
        convert=converters.make_integer_parser(1, limits.MAX_GROUPS),
    )
    range_by: str = declare_option(
        GROUPING,
        (*VALUE_ROLES, "mean"),
        "The value that assigns a record to a range; mean is that of observed and predicted.",
        default="observed",
    )
    by: tuple[Stratifier, ...] = declare_option(
        GROUPING,
        "COL[=12,24]",
        "Report metrics for each value of this column, for ranges of it (age=12,24), or for "
        "calendar periods (date=day, week, month, quarter or year). A:B crosses two columns.",
        convert=converters.parse_stratifier,
        repeatable=True,
    )
    min_records: int = declare_option(
        GROUPING,
        "N",
        "Ranges and strata with fewer records are marked as small.",
        convert=converters.make_integer_parser(0, 10**9),
        default=10,
    )

    metric: tuple[str, ...] = declare_option(
        STATISTICS,
        "NAME",
        "A metric in addition to bias, mae and rmse. The command prederr metrics lists them.",
        repeatable=True,
    )
    within: tuple[str, ...] = declare_option(
        STATISTICS,
        "TOLERANCE",
        "Report the percentage of predictions within a tolerance: 15 (in --units), 20%, 15,15% "
        "(15 units or 15%, whichever is larger), 2x (2-fold) or guest (Guest's limits for "
        "interaction ratios).",
        convert=converters.parse_token,
        repeatable=True,
    )
    error_grid: str | None = declare_option(
        STATISTICS,
        ("parkes", "clarke"),
        "Add the percentage of records in each zone of a glucose error grid (mg/dL or mmol/L).",
    )
    relative_to: str = declare_option(
        STATISTICS,
        (*VALUE_ROLES, "mean"),
        "The denominator of percent errors; mean is that of observed and predicted.",
        default="observed",
    )
    confidence: float | None = declare_option(
        STATISTICS,
        "95",
        "Add confidence intervals at this level, in percent, treating subjects as independent.",
        convert=converters.parse_confidence,
    )

    interval_method: str = declare_option(
        STATISTICS,
        ("jackknife", "classical"),
        "How to compute intervals. classical uses Student's t, χ², Clopper–Pearson and clustered"
        " Wilson where they apply.",
        default="jackknife",
    )
    output: tuple[str, ...] = declare_option(
        FIRST_RUN,
        "FILE",
        "Write a report: .html, .md, .docx or .json.",
        convert=converters.parse_path,
        repeatable=True,
        is_output_only=True,
    )
    format: str | None = declare_option(
        OUTPUT,
        ("terminal", "markdown", "html", "json"),
        "Print the report in this format. With no output option, it is printed as terminal "
        "text, or as Markdown in a pipe.",
        is_output_only=True,
    )
    export: tuple[str, ...] = declare_option(
        OUTPUT,
        "TABLE=FILE",
        "Write one complete table, such as subjects or records, to a .csv or .parquet file. - "
        "prints CSV.",
        convert=converters.parse_export,
        repeatable=True,
        is_output_only=True,
    )
    figures: str | None = declare_option(
        OUTPUT,
        "DIR",
        "Write each chart to this directory as an SVG file. A Markdown report links to them.",
        convert=converters.parse_path,
        is_output_only=True,
    )
    sections: tuple[str, ...] | None = declare_option(
        OUTPUT,
        "gates,baseline",
        "Include only these sections, after the summary and the findings.",
        convert=converters.make_choices_parser(("summary", "findings", *SECTIONS)),
    )
    title: str = declare_option(
        OUTPUT, "TEXT", "The report's title.", default="Prediction error report"
    )
    note: tuple[str, ...] = declare_option(
        OUTPUT,
        "TEXT",
        "A note for the report, such as how the data were held out.",
        repeatable=True,
    )
    digits: int = declare_option(
        OUTPUT,
        "N",
        "The number of significant digits shown.",
        convert=converters.make_integer_parser(1, 17),
        default=3,
    )
    templates: str | None = declare_option(
        OUTPUT,
        "DIR",
        "A directory of templates that replace or extend the built-in ones.",
        convert=converters.parse_path,
    )
    quiet: bool = declare_option(
        OUTPUT,
        "",
        "Print no messages except errors and failed rules.",
        convert=converters.parse_bool,
        default=False,
        is_output_only=True,
    )

    require: tuple[str, ...] = declare_option(
        AUTOMATION,
        "RULE",
        "A pass/fail rule, such as 'record.rmse <= 2.5'. The exit status is 1 if it fails.",
        repeatable=True,
    )
    baseline: str | None = declare_option(
        AUTOMATION,
        "RESULT.json",
        "An earlier JSON result to compare with.",
        convert=converters.parse_path,
    )
    junit: str | None = declare_option(
        AUTOMATION,
        "FILE",
        "Write the results of the rules as JUnit XML.",
        convert=converters.parse_path,
        is_output_only=True,
    )
    config: str | None = declare_option(
        AUTOMATION,
        "FILE.toml",
        "Read options from a TOML file. Flags override its top-level options; its per-outcome "
        "options override flags.",
        convert=converters.parse_path,
        is_output_only=True,
    )

    @property
    def has_outcomes(self) -> bool:
        """Whether the run has named outcomes, from --outcome or from several --observed."""
        return bool(self.outcome) or len(self.observed) > 1

    @property
    def unit_label(self) -> str:
        """The unit label. Valid only for the options of a single outcome."""
        (label,) = self.units
        return label

    @property
    def range_count(self) -> int:
        """The number of ranges requested. Tied quantiles can result in fewer."""
        if self.cuts:
            return len(self.cuts) + 1
        return self.quantiles or DEFAULT_QUANTILES


OPTIONS = frozendict[str, OptionInfo](
    {option_field.name: option_field.metadata["option"] for option_field in fields(Options)}
)


def serialize_options(options: Options) -> dict[str, Any]:
    """Return the values of `options` as JSON types, by Python name."""
    return {name: serialize_option(name, getattr(options, name)) for name in OPTIONS}


def serialize_option(name: str, value: Any) -> Any:
    """Return `value` of the option `name` as JSON types, which `convert_option` accepts again."""
    if name == "outcomes":
        return {
            outcome: {key: serialize_option(key, entry) for key, entry in table.items()}
            for outcome, table in value.items()
        }
    if not isinstance(value, tuple):
        return value
    items = [_serialize_item(item) for item in value]
    if name in SCALAR_IF_SINGLE and len(items) <= 1:
        return items[0] if items else None
    return items


def _serialize_item(item: object) -> float | str:
    """Return `item` as its original text, or as a number if it is a cutpoint without "<="."""
    return item.edge if isinstance(item, Cut) and not item.is_upper_inclusive else str(item)
