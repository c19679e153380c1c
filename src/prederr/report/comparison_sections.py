"""Build the sections that compare models with the reference model and with a baseline."""

from collections.abc import Iterator

import polars as pl

from prederr.formatting import format_count, format_list, join_sentences, join_with_and, quote_value
from prederr.report.document import Block, Column, Note, PageLimits, Paragraph, Table
from prederr.report.formatter import OutcomeFormatter
from prederr.report.table_layout import fit_table
from prederr.report.table_parts import (
    build_count_column,
    build_estimate_cell,
    build_key_column,
    build_model_column,
    build_number_column,
    format_omitted_models_note,
    format_truncation_note,
    list_model_columns,
)
from prederr.result import BaselineComparison


def build_comparison_blocks(
    formatter: OutcomeFormatter, page_limits: PageLimits
) -> Iterator[Block]:
    """Yield each model's differences from the reference model; nothing for a single model."""
    if not formatter.has_multiple_models:
        return
    yield Paragraph(_describe_shared_records(formatter))
    if formatter.outcome.reference is None:
        reference = quote_value(formatter.options.reference)
        yield Note(f"The reference model {reference} has no predictions for this outcome.")
    else:
        yield _build_difference_table(formatter, formatter.outcome.reference, page_limits)


def _describe_shared_records(formatter: OutcomeFormatter) -> str:
    """Return a paragraph that counts the shared records and each model's missing predictions."""
    counts = formatter.outcome.record_counts
    text = f"All models are scored on the same {format_count(counts.record_count, 'record')}."
    missing_counts = sorted(counts.missing_prediction_counts.items(), key=lambda item: -item[1])
    entries = [
        f"{quote_value(model)} has no prediction for {format_count(count, 'observation')}"
        for model, count in missing_counts
        if count
    ]
    if not entries:
        return text
    return (
        f"{text} An observation is excluded for all models if any model does not predict it:"
        f" {format_list(entries)}."
    )


def _build_difference_table(
    formatter: OutcomeFormatter, reference: str, page_limits: PageLimits
) -> Table:
    """Return each model's metrics minus those of `reference`, under the primary weighting."""
    primary = formatter.primary
    other_models = [model for model in formatter.ranked_models if model != reference]
    models = other_models[: page_limits.max_rows]
    differences = {
        (row["model"], row["metric"]): row
        for row in formatter.outcome.comparison.filter(weighting=primary.weighting).to_dicts()
    }
    columns = [build_model_column(formatter, models)]
    if primary.metric.kind == "magnitude":
        ratios = (differences[model, primary.metric.name]["ratio"] for model in models)
        columns.append(build_number_column(formatter, f"{primary.metric.label} ratio", ratios))
    for metric in formatter.get_metrics(primary.weighting):
        rows = [differences[model, metric.name] for model in models]
        unit = formatter.format_difference_unit(metric)
        cells = [build_estimate_cell(formatter, row["difference"], row) for row in rows]
        columns.append(
            Column(label=f"Δ {formatter.format_label(metric)}", unit=unit, table_cells=cells)
        )
    note = join_sentences(
        f"Δ is the model's value minus that of {quote_value(reference)}; for MAE and RMSE, a"
        " negative Δ means smaller errors.",
        primary.metric.kind == "magnitude"
        and f"The ratio is the model's value divided by that of {quote_value(reference)}.",
        formatter.interval_label and f"Parentheses give the paired {formatter.interval_label}.",
        formatter.interval_label
        and len(other_models) > 1
        and "These intervals are not adjusted for multiple comparisons; the significance"
        " statements of the summary are.",
        not formatter.options.reference
        and "Without --reference, the first model is the reference.",
        format_truncation_note(len(models), len(other_models), "models", "comparison"),
    )
    caption = formatter.format_title(
        formatter.append_weighting(f"Difference from the reference model {quote_value(reference)}")
    )
    return fit_table(Table(caption=caption, columns=columns, note=note), page_limits.width)


def build_baseline_blocks(formatter: OutcomeFormatter, page_limits: PageLimits) -> Iterator[Block]:
    """Yield the changes from the baseline, overall and by range; nothing without --baseline."""
    baseline = formatter.outcome.baseline
    if baseline is None:
        return
    comparability = _describe_comparability(baseline, formatter.outcome.record_counts.record_count)
    yield Paragraph(f"The baseline is {baseline.name}. {comparability}")
    if baseline.record_count is None:
        return
    pairings = [
        f"{quote_value(model)} is compared with the baseline's model {quote_value(baseline_model)}"
        if baseline_model
        else f"{quote_value(model)} is not in the baseline"
        for model, baseline_model in baseline.matched_models.items()
        if baseline_model != model
    ]
    if pairings:
        yield Note(f"{format_list(pairings)}.")
    yield _build_change_table(formatter, baseline, "overall", page_limits)
    if baseline.has_same_ranges:
        yield _build_change_table(formatter, baseline, "range", page_limits)
    else:
        yield Note(
            "Ranges are not compared, because their cutpoints or --range-by differ from the"
            " baseline's. Use the same --cuts in both runs."
        )


def _describe_comparability(baseline: BaselineComparison, record_count: int) -> str:
    """Return a sentence on whether `baseline` used the same data as this run's `record_count`."""
    if baseline.record_count is None:
        return "It does not contain this outcome."
    if baseline.differences:
        return (
            f"It has {join_with_and(baseline.differences)}"
            f" ({format_count(baseline.record_count, 'record')} in the baseline, {record_count:,}"
            " in this run), so a change may be due to the data rather than the model."
        )
    if baseline.has_same_observations:
        return f"Both runs use the same {format_count(record_count, 'observation')}."
    records = format_count(record_count, "record")
    return f"Both runs have {records}; the baseline has no checksum to confirm that they match."


def _build_change_table(
    formatter: OutcomeFormatter, baseline: BaselineComparison, scope: str, page_limits: PageLimits
) -> Table:
    """Return the current and `baseline` estimates of `scope`, with their differences.

    The scope "overall" shows all metrics and weightings; "range" shows the two leading metrics
    under the primary weighting.
    """
    outcome = formatter.outcome
    if scope == "overall":
        metrics, weightings = formatter.get_metrics(), outcome.weightings
        caption, export_name = "Change from the baseline", "overall"
    else:
        # A baseline stores no medians over subjects.
        weightings = ("subject" if formatter.primary.weighting == "subject" else "record",)
        metrics = [metric for metric in formatter.leading_metrics[:2] if not metric.overall_only]
        caption, export_name = "Change from the baseline, by range", "ranges"
    headings = {metric.name: formatter.format_heading(metric) for metric in metrics}
    all_rows = baseline.estimates.filter(
        pl.col("metric").is_in(list(headings)),
        pl.col("weighting").is_in(weightings),
        pl.col("model").is_in(outcome.listed_models),
        pl.col("value").is_not_null() | pl.col("baseline_value").is_not_null(),
        scope=scope,
    )
    rows = all_rows.head(2 * page_limits.max_rows)
    columns = list_model_columns(formatter, rows["model"])
    if scope == "range":
        labels = pl.Series(outcome.range_labels).gather(rows["group_index"])
        columns.append(build_key_column("Range", labels, rows["group_index"]))
    if len(weightings) > 1:
        weighting_labels = map(formatter.format_weighting, rows["weighting"])
        columns.append(build_key_column("Weighting", weighting_labels))
    else:
        caption = formatter.append_weighting(caption, weightings[0])
    columns += [
        build_key_column("Metric", (headings[metric] for metric in rows["metric"])),
        build_number_column(formatter, "This run", rows["value"]),
        build_number_column(formatter, "Baseline", rows["baseline_value"]),
        build_number_column(formatter, "Change", rows["value"] - rows["baseline_value"]),
    ]
    if (rows["n"] != rows["baseline_n"]).any():
        columns.append(build_count_column("n in this run", rows["n"]))
        columns.append(build_count_column("n in the baseline", rows["baseline_n"]))
    note = join_sentences(
        "Change is this run's value minus the baseline's.",
        format_truncation_note(rows.height, all_rows.height, "rows", export_name),
        format_omitted_models_note(formatter, outcome.listed_models, export_name),
    )
    return Table(caption=formatter.format_title(caption), columns=columns, note=note)
