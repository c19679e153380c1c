"""Findings about the statistics. docs/report.md lists their codes and thresholds."""

from collections.abc import Callable, Iterator, Mapping

import numpy as np
import polars as pl

from prederr.formatting import (
    format_count,
    format_list,
    format_significant,
    join_with_and,
    quote_value,
)
from prederr.outcome_statistics import OutcomeStatistics
from prederr.record_counts import Finding
from prederr.result import BaselineComparison
from prederr.stats.metric_selection import DEFAULT_METRICS, find_metrics

type Check = Callable[[OutcomeStatistics], Iterator[str]]

_MIN_EFFECTIVE_SAMPLE_SIZE = 10
_MAX_UNPREDICTED_PROPORTION = 0.01
_MAX_LISTED_GROUPS = 6


def collect_findings(
    statistics: OutcomeStatistics, baseline: BaselineComparison | None
) -> list[Finding]:
    """Return all findings of one outcome, those about its input included, most severe first."""

    def run_checks(checks: Mapping[str, Check]) -> list[Finding]:
        return [Finding(code, text) for code, check in checks.items() for text in check(statistics)]

    findings = []
    if baseline and baseline.differences:
        message = (
            f"The baseline has {join_with_and(baseline.differences)}, so a change may come from the"
            " data and not from the model. Compute both results from the same records."
        )
        findings.append(Finding("baseline_differs", message))
    findings += run_checks(PREDICTION_CHECKS)
    return [*findings, *statistics.record_counts.findings, *run_checks(STATISTICS_CHECKS)]


def _merge_model_messages(
    statistics: OutcomeStatistics, messages: Mapping[str, str]
) -> Iterator[str]:
    """Yield at most one message from `messages`, which are keyed by model.

    It is that of the best-ranked model, followed by the names of the other models.
    """
    if not messages:
        return
    first, *others = (model for model in statistics.ranking["model"] if model in messages)
    if len(messages) == len(statistics.models) and len(set(messages.values())) == 1:
        yield messages[first]
        return
    names = format_list([quote_value(model) for model in others], 4)
    ending = f" This finding also applies to {names}." if others else ""
    yield f"Model {quote_value(first)}: {messages[first]}{ending}"


def _format_groups(
    statistics: OutcomeStatistics,
    rows: pl.DataFrame,
    column: str,
    format_value: Callable[[float], str],
) -> str:
    """List the ranges and strata in `rows`, each with its smallest value of `column`."""
    keys = ("scope", "by", "level", "group_index")
    groups = rows.group_by(keys, maintain_order=True).agg(pl.col(column).min())
    descriptions = []
    for scope, by, level, group_index, value in groups.head(_MAX_LISTED_GROUPS).rows():
        if scope == "range":
            level = statistics.range_labels[group_index]
        name = "with no value" if level is None else quote_value(level)
        descriptions.append(f"{by or scope} {name} ({format_value(value)})")
    return format_list(descriptions, _MAX_LISTED_GROUPS, groups.height)


def _check_missing_predictions(statistics: OutcomeStatistics) -> Iterator[str]:
    """Yield a message if any prediction is invalid, or over 1% of the predictions are missing."""
    counts = statistics.record_counts
    if counts.invalid_prediction_count:
        observations = format_count(counts.invalid_prediction_count, "usable observation")
        message = f"The prediction is infinite or has no logarithm for {observations}."
    elif counts.unpredicted_count > _MAX_UNPREDICTED_PROPORTION * counts.usable_count:
        percentage = 100 * counts.unpredicted_count / counts.usable_count
        message = (
            f"There is no prediction for {counts.unpredicted_count:,} of {counts.usable_count:,}"
            f" usable observations ({percentage:.3g}%)."
        )
    else:
        return
    by_model = [
        f"{count:,} from {quote_value(model)}"
        for unscored in counts.unscored
        if unscored.reason == "unpredicted"
        for model, count in unscored.counts_by_model.items()
    ]
    has_several_models = len(statistics.models) > 1 or statistics.options.outcome
    ending = f" Missing predictions: {format_list(by_model, 4)}." if has_several_models else ""
    yield (
        f"{message} The metrics exclude them, which favours a model that fails on difficult"
        f" cases.{ending}"
    )


def _check_scale(statistics: OutcomeStatistics) -> Iterator[str]:
    """Yield a message if typical predictions and observations differ by a large factor."""
    messages = {}
    for (model,), sample in statistics.sample.partition_by("model", as_dict=True).items():
        observations = sample["observed"].to_numpy()
        magnitudes = np.abs([observations, sample["predicted"].to_numpy()])
        max_factor = 3 if sample.height >= 10 else 5
        if observations.min() < 0 < observations.max():
            # Around zero, a weak model's predictions are legitimately small.
            max_factor = 30
        statistic, (observed, predicted) = "median", np.median(magnitudes, axis=1)
        if not (observed and predicted):
            statistic, (observed, predicted) = "mean", magnitudes.mean(axis=1)
        if observed and predicted and not 1 / max_factor < predicted / observed < max_factor:
            messages[model] = (
                f"The {statistic} absolute prediction ({format_significant(predicted)}) is far from"
                f" the {statistic} absolute observation ({format_significant(observed)}). Check the"
                " units and scales; see --predicted-units and --input-scale."
            )
    return _merge_model_messages(statistics, messages)


def _check_weightings(statistics: OutcomeStatistics) -> Iterator[str]:
    """Yield a message if record and equal-subject weighting give different bias, MAE or RMSE."""
    if not statistics.has_subjects:
        return
    overall = statistics.estimates.filter(scope="overall")
    rows = overall.select("model", "weighting", "metric", "value").rows()
    values = {(model, weighting, metric): value for model, weighting, metric, value in rows}
    labels = {metric.name: metric.label for metric in statistics.metrics}
    messages = {}
    for (model,), subjects in statistics.subjects.partition_by("model", as_dict=True).items():
        by_record = {name: values[model, "record", name] for name in DEFAULT_METRICS}
        by_subject = {name: values[model, "subject", name] for name in DEFAULT_METRICS}
        tolerances = dict.fromkeys(("bias", "mae"), 0.1 * by_record["mae"])
        # With equal subjects, the RMSEs differ only by the averaging of roots, as expected.
        weights = _get_subject_weights(subjects)
        if weights.max() >= 2 * weights.min():
            tolerances["rmse"] = 0.25 * by_record["rmse"]
        differing = [
            name
            for name, tolerance in tolerances.items()
            if abs(by_record[name] - by_subject[name]) > tolerance
        ]
        if differing:
            comparisons = "; ".join(
                f"{labels[name]} {format_significant(by_record[name])} (record-weighted) versus"
                f" {format_significant(by_subject[name])} (equal-subject)"
                for name in differing
            )
            explanation = " ".join(_explain_weightings(subjects, differing, by_record["rmse"]))
            messages[model] = (
                f"The weightings differ: {comparisons}."
                f" {explanation} State which weighting you quote."
            )
    yield from _merge_model_messages(statistics, messages)


def _explain_weightings(
    subjects: pl.DataFrame, differing: list[str], record_rmse: float
) -> Iterator[str]:
    """Yield sentences on why the metrics `differing` depend on the weighting.

    Bias and MAE differ because subjects have unequal sizes. RMSE also differs because equal-subject
    weighting averages roots; the RMSE of equally weighted squares separates the two effects.
    """
    subject_rmse = subjects["rmse"].to_numpy()
    equally_pooled_rmse = np.sqrt(np.mean(subject_rmse**2))
    effect_of_roots = equally_pooled_rmse - subject_rmse.mean()
    effect_of_sizes = abs(record_rmse - equally_pooled_rmse)
    is_mostly_from_roots = "rmse" in differing and effect_of_roots > effect_of_sizes
    if differing != ["rmse"] or not is_mostly_from_roots:
        weights = _get_subject_weights(subjects)
        if "weight" in subjects.columns:
            yield (
                f"The total weights of the subjects range from {format_significant(weights.min())}"
                f" to {format_significant(weights.max())}."
            )
        else:
            yield f"Subjects have {weights.min():,} to {weights.max():,} records."
    if is_mostly_from_roots:
        yield (
            "The difference in RMSE comes mostly from averaging roots: the per-subject RMSEs range"
            f" from {format_significant(subject_rmse.min())} to"
            f" {format_significant(subject_rmse.max())}, and pooling the squared errors gives the"
            " large ones more influence."
        )


def _get_subject_weights(subjects: pl.DataFrame) -> np.ndarray:
    """Return each subject's total case weight or, without case weights, its record count."""
    return subjects["weight" if "weight" in subjects.columns else "n"].to_numpy()


def _check_dominant_subject(statistics: OutcomeStatistics) -> Iterator[str]:
    """Yield a message if one subject holds much of the records, weight or squared error."""
    subject_count = statistics.counts["subjects"] or 0
    if subject_count < 2:
        return

    def describe_dominance(
        subjects: pl.DataFrame, amounts: np.ndarray, noun: str, min_proportion: float
    ) -> str:
        """Name the subject that has `min_proportion` of `amounts` or more; else return ""."""
        proportion = amounts.max() / amounts.sum() if amounts.any() else 0
        if proportion < min(min_proportion, 0.8):
            return ""
        name = quote_value(subjects["subject"][int(amounts.argmax())])
        return (
            f"Subject {name}, one of {subject_count:,}, accounts for"
            f" {int(100 * proportion + 1e-9)}% of the {noun}. Check its records, and compare the"
            " record-weighted and equal-subject results."
        )

    tables = statistics.subjects.partition_by("model")
    # At least three times the records of the average other subject.
    min_weight_proportion = max(0.2, 3 / (subject_count + 2))
    noun = "weight" if statistics.options.weight else "records"
    weights = _get_subject_weights(tables[0])
    if message := describe_dominance(tables[0], weights, noun, min_weight_proportion):
        yield message

    # With few records, chance alone puts much of the squared error on one subject.
    record_count = statistics.record_counts.record_count
    min_error_proportion = max(0.25, 4 / subject_count, 4.5 / record_count**0.5)
    messages = {}
    for subjects in tables:
        squares = weights * subjects["rmse"].to_numpy() ** 2
        if message := describe_dominance(subjects, squares, "squared error", min_error_proportion):
            messages[subjects["model"][0]] = message
    yield from _merge_model_messages(statistics, messages)


def _check_group_sizes(statistics: OutcomeStatistics) -> Iterator[str]:
    """Yield a message if a range or stratum has fewer records than --min-records."""
    min_count = statistics.options.min_records
    small = statistics.estimates.filter(pl.col("scope") != "overall", pl.col("n") < min_count)
    if small.height:
        groups = _format_groups(statistics, small, "n", lambda count: f"n = {count:,}")
        yield (
            f"Fewer than {min_count} records: {groups}. The estimates of these groups are"
            " imprecise; consider wider groups."
        )


def _check_merged_ranges(statistics: OutcomeStatistics) -> Iterator[str]:
    """Yield a message if ties left fewer quantile ranges than requested."""
    range_count = len(statistics.ranges.cuts) + 1
    requested_count = statistics.options.range_count
    if range_count < requested_count:
        yield (
            f"Tied values or too few records leave {format_count(range_count, 'range')} instead of"
            f" {requested_count} quantile ranges. Choose the ranges with --cuts."
        )


def _check_undefined_metrics(statistics: OutcomeStatistics) -> Iterator[str]:
    """Yield a message for each reason that makes a metric undefined for records or subjects."""
    overall = statistics.estimates.filter(scope="overall")
    labels = {metric.name: metric.label for metric in statistics.metrics}
    # By reason, and then by model and extent: the labels of the metrics.
    undefined: dict[str, dict[tuple[str, str], list[str]]] = {}
    incomplete = overall.filter(pl.col("defined_count") < pl.col("n"), weighting="record")
    for model, name, n, defined in incomplete.select(
        "model", "metric", "n", "defined_count"
    ).rows():
        (metric,) = find_metrics(name)
        reason = metric.domain.undefined_reason.format(relative_to=statistics.options.relative_to)
        ending = f"because {reason}. Bias, MAE and RMSE use every record."
        extent = f"{n - defined:,} of {format_count(n, 'record')}"
        undefined.setdefault(ending, {}).setdefault((model, extent), []).append(labels[name])
    columns = ("model", "metric", "subjects", "undefined_subject_count")
    incomplete = overall.filter(pl.col("undefined_subject_count") > 0, weighting="subject")
    for model, name, total, count in incomplete.select(columns).rows():
        ending = "for example because their values are constant. Summaries over subjects omit them."
        extent = f"{count:,} of {format_count(total, 'subject')}"
        undefined.setdefault(ending, {}).setdefault((model, extent), []).append(labels[name])

    for ending, labels_by_model in undefined.items():
        messages: dict[str, str] = {}
        for (model, extent), names in labels_by_model.items():
            verb = "is" if len(names) == 1 else "are"
            sentence = f"{join_with_and(names)} {verb} undefined for {extent}, {ending}"
            messages[model] = f"{messages.get(model, '')} {sentence}".lstrip()
        yield from _merge_model_messages(statistics, messages)


def _check_effective_sample_size(statistics: OutcomeStatistics) -> Iterator[str]:
    """Yield a message if an interval has an effective sample size below 10."""
    column = "effective_subjects"
    imprecise = statistics.estimates.filter(pl.col(column).round() < _MIN_EFFECTIVE_SAMPLE_SIZE)
    noun = "subject" if statistics.has_subjects else "record"
    definition = f"the effective sample size (the equivalent number of equally weighted {noun}s)"
    advice = f"Confidence intervals are unreliable if it is below {_MIN_EFFECTIVE_SAMPLE_SIZE}."
    if (overall := imprecise.filter(scope="overall")).height:
        smallest = overall[column].to_numpy().min()
        total = statistics.counts["subjects"] or statistics.record_counts.record_count
        if round(smallest) == total:
            yield f"The sample size is only {format_count(total, noun)}. {advice}"
        else:
            yield (
                f"The {total:,} {noun}s contribute unequally, so {definition} is as low as"
                f" {smallest:.1f}. {advice}"
            )
    elif imprecise.height:
        groups = _format_groups(statistics, imprecise, column, "{:.1f}".format)
        yield f"In some groups, {definition} is small: {groups}. {advice}"


PREDICTION_CHECKS: Mapping[str, Check] = {
    "failed_predictions": _check_missing_predictions,
    "scale_mismatch": _check_scale,
}
STATISTICS_CHECKS: Mapping[str, Check] = {
    "weightings_differ": _check_weightings,
    "subject_dominates": _check_dominant_subject,
    "small_group": _check_group_sizes,
    "ranges_merged": _check_merged_ranges,
    "undefined_metric": _check_undefined_metrics,
    "few_subjects": _check_effective_sample_size,
}
