"""Parse the rules of --require. They are matched against patterns, never run as code."""

import math
import re

from prederr.config.options import Options
from prederr.errors import PrederrError
from prederr.formatting import format_list, quote_value
from prederr.metric_info import MetricInfo
from prederr.readers.base import casefold_name
from prederr.rule_info import Rule, Threshold
from prederr.stats.metric_selection import describe_unknown_metric, find_metrics
from prederr.stats.tables import SPREAD_STATISTICS

_PERCENTAGE_COUNTS = ("unpredicted", "unscored")
_COUNTS = ("read", "used", "excluded", "subjects", "subjects_excluded", *_PERCENTAGE_COUNTS)
_COLUMNS_BY_SUFFIX = {"": "value", "_low": "low", "_high": "high", "_n": "defined_count"}

_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)(?:e[-+]?\d+)?"
_NAME = r"[a-z_](?:[\w.]|(?<=\de)[-+])*"
_RULE = re.compile(
    r"(?P<operand>[^<>=≤≥]+) (?P<comparison><=|>=|==|<|>|≤|≥) (?P<threshold>.+?)"
    r"(?:\s in\s+ (?: each\s+(?P<each>range|stratum|subject)"
    r"              | (?P<one>range|stratum)\s+(?P<group>.+) )"
    r"  |\s across\s+ (?P<across>.+) )?",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_CONTRAST = re.compile(r"(?P<contrast>gap|ratio)\((?P<operand>.*)\)")
_SPREAD = re.compile(rf"(?P<statistic>{'|'.join(SPREAD_STATISTICS)})\((?P<name>{_NAME})\)")
_NORMAL_WITHIN = re.compile(rf"normal_within\((?P<name>{_NAME}),(?P<limit>{_NUMBER})\)")
_FIXED_THRESHOLD = re.compile(rf"(?P<number>[-+]?{_NUMBER})(?P<percent>%)?")
_RELATIVE_THRESHOLD = re.compile(
    rf"(?:(?P<before>{_NUMBER})\*)?(?P<other>\w+|abs\(\w+\))"
    rf"(?:\*(?P<after>{_NUMBER}))?(?P<plus>[-+]{_NUMBER})?"
)
_EXAMPLES = (
    "Write one rule for each --require, such as 'record.rmse <= 2.5', 'abs(record.bias) <= 0.5',"
    " 'subject.mae <= 3 in each range', 'gap(record.mae) <= 1 across site', 'counts.used >= 100'"
    " or 'record.rmse <= 1.05 * baseline'."
)


def parse_rule(text: str, options: Options) -> Rule:
    """Parse the rule `text`. Raise `PrederrError` if it is invalid or `options` lack its inputs."""
    try:
        rule = _parse_text(text)
        _validate_required_options(rule, options)
    except PrederrError as error:
        message = f"The rule {quote_value(text)} {error.message}."
        raise PrederrError(message, error.hint, option="require") from None
    return rule


def _make_syntax_error() -> PrederrError:
    return PrederrError("cannot be parsed", _EXAMPLES)


def _normalize_text(text: str) -> str:
    """Return `text` in lower case, without the spaces around operators and brackets."""
    return re.sub(r" ?([-+*()%,]) ?", r"\1", " ".join(text.lower().replace("−", "-").split()))


def _strip_abs(text: str) -> tuple[str, bool]:
    """Return `text` without an enclosing abs(), and whether it had one."""
    inner = re.fullmatch(r"abs\((.*)\)", text)
    return (inner[1], True) if inner else (text, False)


def strip_quotes(text: str) -> str:
    """Return `text` without surrounding whitespace and matching quotation marks."""
    text = text.strip()
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] and text[0] in "'\"" else text


def _parse_text(text: str) -> Rule:
    """Split `text` into its operand, comparison, threshold and scope."""
    parts = _RULE.fullmatch(text)
    if not parts:
        raise _make_syntax_error()
    operand = _normalize_text(parts["operand"])
    contrast = _CONTRAST.fullmatch(operand)
    if bool(contrast) != bool(parts["across"]):
        hint = "Write 'gap(record.mae) <= 1 across COL' or 'ratio(record.mae) <= 2 across ranges'."
        raise PrederrError("must combine gap() or ratio() with 'across'", hint)
    operand, is_absolute = _strip_abs(contrast["operand"] if contrast else operand)
    rule = Rule(
        text=text,
        comparison=parts["comparison"].replace("≤", "<=").replace("≥", ">="),
        threshold=_parse_threshold(_normalize_text(parts["threshold"]), is_absolute),
        scope=(parts["each"] or parts["one"] or "overall").lower(),
        group=parts["group"],
        is_absolute=is_absolute,
    )
    if contrast:
        # Quotes distinguish a column that is called ranges.
        by = None if parts["across"].lower() == "ranges" else strip_quotes(parts["across"])
        scope = "range" if by is None else "stratum"
        rule = rule._replace(contrast=contrast["contrast"], by=by, scope=scope)
    return _bind_operand(rule, operand)


def _parse_threshold(text: str, is_absolute: bool) -> Threshold:
    """Parse the right side of a rule. `is_absolute` says whether the left side has abs()."""
    if fixed := _FIXED_THRESHOLD.fullmatch(text):
        threshold = Threshold(float(fixed["number"]), is_percentage=bool(fixed["percent"]))
    elif relative := _RELATIVE_THRESHOLD.fullmatch(text):
        relative_to, has_abs = _strip_abs(relative["other"])
        if relative_to not in ("baseline", "reference"):
            raise _make_syntax_error()
        threshold = Threshold(
            constant=float(relative["plus"] or 0),
            relative_to=relative_to,
            factor=float(relative["before"] or 1) * float(relative["after"] or 1),
            is_absolute=is_absolute or has_abs,
        )
    else:
        raise _make_syntax_error()
    if not math.isfinite(threshold.constant + threshold.factor):
        raise PrederrError("has a number that is too large", _EXAMPLES)
    return threshold


def _bind_operand(rule: Rule, operand: str) -> Rule:
    """Return `rule` set to test `operand`, the left side without abs(), gap() or ratio()."""
    if spread := _SPREAD.fullmatch(operand):
        return _bind_spread(rule, spread["statistic"], spread["name"])
    if normal := _NORMAL_WITHIN.fullmatch(operand):
        rule = _bind_spread(rule, "normal_within", normal["name"])
        assert rule.metric
        if rule.metric.kind != "signed" or rule.metric.best != 0:
            hint = "Name a metric that is centred on 0, as in normal_within(bias, 10)."
            raise PrederrError(f"applies normal_within() to {rule.metric.name}", hint)
        return rule._replace(normal_limit=float(normal["limit"]))
    if not re.fullmatch(_NAME, operand):
        raise _make_syntax_error()
    prefix, _, name = operand.partition(".")
    if prefix == "counts":
        return _bind_count(rule, name)
    if prefix in ("record", "subject"):
        return _bind_estimate(rule._replace(weighting=prefix), name, has_weighting=True)
    return _bind_estimate(rule, operand, has_weighting=False)


def _find_single_metric(name: str) -> MetricInfo:
    """Return the metric called `name`. Raise `PrederrError` unless there is exactly one."""
    metrics = find_metrics(name)
    if len(metrics) != 1:
        raise PrederrError("names no metric", f"{describe_unknown_metric(name)} {_EXAMPLES}")
    return metrics[0].to_info()


def _bind_spread(rule: Rule, statistic: str, name: str) -> Rule:
    """Return `rule` set to test `statistic` of the subjects' values of the metric `name`."""
    if rule.scope != "overall":
        hint = "Remove the 'in' or 'across' clause: the statistic uses all records of each subject."
        raise PrederrError(f"applies {statistic}() within ranges or strata", hint)
    metric = _find_single_metric(name.removeprefix("subject."))
    return rule._replace(scope="spread", metric=metric, column=statistic)


def _bind_count(rule: Rule, name: str) -> Rule:
    """Return `rule` set to test counts.`name`."""
    if name not in (*_COUNTS, "predictions_unmatched") or rule.scope != "overall":
        count_names = ", ".join(f"counts.{count}" for count in _COUNTS)
        hint = f"Use one of {count_names}; or 'n >= 10 in each range'."
        raise PrederrError("names no count of the whole data set", hint)
    return rule._replace(scope="counts", column=name)


def _bind_estimate(rule: Rule, name: str, has_weighting: bool) -> Rule:
    """Return `rule` set to test the estimate `name`, such as rmse, rmse_high or n."""
    is_per_subject = rule.scope == "subject"
    if name in ("n", "excluded" if is_per_subject else "subjects"):
        return rule._replace(column=name)
    suffix = max((end for end in _COLUMNS_BY_SUFFIX if name.endswith(end)), key=len)
    metric = _find_single_metric(name.removesuffix(suffix))
    column = _COLUMNS_BY_SUFFIX[suffix]
    if column == "defined_count" and not metric.has_count:
        raise PrederrError("names no metric", f"{metric.name} uses every record; write n.")
    if column in ("low", "high") and is_per_subject:
        raise PrederrError("needs an interval, and a single subject has none", _EXAMPLES)
    if metric.record_only and rule.weighting == "subject" and not is_per_subject:
        message = f"uses equal-subject weighting, which {metric.name} does not have"
        raise PrederrError(message, f"Write record.{name}.")
    if not (has_weighting or is_per_subject or metric.record_only or column == "defined_count"):
        hint = f"Write record.{name} (records count equally) or subject.{name} (subjects do)."
        raise PrederrError("names no weighting", hint)
    return rule._replace(metric=metric, column=column)


def _validate_required_options(rule: Rule, options: Options) -> None:
    """Raise `PrederrError` if `rule` needs an option that is not in `options`."""
    if rule.metric and rule.metric.overall_only and rule.scope != "overall":
        message = f"needs {rule.metric.name} for groups or subjects"
        raise PrederrError(message, f"{rule.metric.name} is computed only over all records.")
    if rule.column in ("low", "high") and not options.confidence:
        raise PrederrError("needs an interval", "Add its level, such as --confidence 95.")
    if rule.scope == "stratum" and not options.by:
        raise PrederrError("needs strata", "Add --by COL.")
    columns = [stratifier.column for stratifier in options.by]
    if rule.by is not None and not any(is_same_grouping(rule.by, name) for name in columns):
        hint = f"Add it with --by, or write one of: {format_list(['ranges', *columns])}."
        raise PrederrError(f"compares across {quote_value(rule.by)}, which is not a --by", hint)
    if rule.column == "predictions_unmatched" and not options.predictions:
        raise PrederrError("needs a predictions file", "Add --predictions FILE.")
    if rule.threshold.relative_to == "baseline" and not options.baseline:
        raise PrederrError("needs a baseline", "Add --baseline with an earlier JSON result.")
    if rule.threshold.relative_to == "reference" and rule.scope == "counts":
        raise PrederrError("compares a count that all models share", "Compare it with a number.")
    if rule.threshold.is_percentage and rule.column not in _PERCENTAGE_COUNTS:
        message = "has a % threshold, which only counts.unscored and counts.unpredicted take"
        raise PrederrError(message, "Remove the %: a threshold is in the units of its metric.")


def is_same_grouping(first: str, second: str) -> bool:
    """Return whether two --by names are equal, ignoring case and any suffix such as =month."""
    return len({casefold_name(name.partition("=")[0]) for name in (first, second)}) == 1
