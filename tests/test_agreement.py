"""Method comparison, against slow implementations in exact arithmetic and against scipy."""

import math
import statistics
from collections import Counter
from fractions import Fraction
from itertools import combinations, pairwise, product

import numpy as np
import polars as pl
import pytest
from conftest import analyze, get_column, get_error_message, get_overall_row
from pytest import approx
from scipy import optimize, stats

from prederr.error_grids import ERROR_GRIDS, ZONES, get_glucose_factor

Z_95 = 1.959963984540054


def simulate_records(seed, record_count=40, subject_count=None, decimals=1):
    rng = np.random.default_rng(seed)
    true_values = rng.uniform(2, 8, record_count)
    columns = {
        "observed": (true_values + rng.normal(0, 0.3, record_count)).round(decimals),
        "predicted": (1.1 * true_values + rng.normal(0, 0.4, record_count)).round(decimals),
        "other": (true_values + rng.normal(0, 0.4, record_count)).round(decimals),
        "w": rng.integers(1, 4, record_count),
    }
    if subject_count:
        columns["subject"] = rng.integers(0, subject_count, record_count)
    return pl.DataFrame(columns)


def make_frame(points):
    rows = [(float(observed), float(predicted)) for observed, predicted in points]
    return pl.DataFrame(rows, ["observed", "predicted"], orient="row")


def get_points(frame):
    rows = frame.select("observed", "predicted").rows()
    return [(Fraction(str(x)), Fraction(str(y))) for x, y in rows]


def get_interval(row, name):
    return row[f"{name}_low"], row[f"{name}_high"]


def compute_jackknife_error(frame, statistic):
    subjects = frame["subject"].unique()
    values = [statistic(frame.filter(pl.col("subject") != subject)) for subject in subjects]
    return math.sqrt((len(values) - 1) * np.var(values))


def count_effective_subjects(frame):
    counts = frame["subject"].value_counts()["count"].to_numpy()
    return counts.sum() ** 2 / (counts**2).sum()


def compute_multiplier(frame, skew):
    subject_count = count_effective_subjects(frame)
    correction = skew * (2 * Z_95**2 + 1) / (6 * math.sqrt(subject_count))
    return stats.t.ppf(0.975, round(subject_count) - 1) + correction


# Passing–Bablok


def fit_passing_bablok_slowly(points):
    """Return the slope and its 95% limits, following the 1983 paper step by step."""
    slopes = []
    for (x1, y1), (x2, y2) in combinations(points, 2):
        if x1 != x2:
            slopes.append((y2 - y1) / (x2 - x1))
        elif y1 != y2:
            slopes.append(math.copysign(math.inf, y2 - y1))
    slopes = sorted(slope for slope in slopes if slope != -1)
    shift = sum(slope < -1 for slope in slopes)
    count, n = len(slopes), len(points)
    median = (slopes[(count - 1) // 2 + shift] + slopes[count // 2 + shift]) / 2
    rank = round((count - Z_95 * math.sqrt(n * (n - 1) * (2 * n + 5) / 18)) / 2)
    return median, slopes[rank + shift - 1], slopes[count - rank + shift]


@pytest.mark.parametrize(("seed", "decimals"), list(product(range(4), (0, 1, 6))))
def test_passing_bablok_matches_exact_arithmetic(seed, decimals):
    frame = simulate_records(seed, 37 + seed, decimals=decimals)
    points = get_points(frame)
    slope, low, high = fit_passing_bablok_slowly(points)
    intercepts = [statistics.median(y - b * x for x, y in points) for b in (slope, high, low)]
    row = get_overall_row(analyze(frame, metric="passing_bablok", confidence=95))
    assert [row["pb_slope"], *get_interval(row, "pb_slope")] == approx([slope, low, high], 1e-13)
    assert [row["pb_intercept"], *get_interval(row, "pb_intercept")] == approx(intercepts)


def test_passing_bablok_finds_slopes_of_minus_one_in_converted_units():
    frame = simulate_records(1)
    converted = frame.with_columns((pl.col("predicted") / 1000).round(4))
    result = analyze(converted, predicted_units="g/L", metric="passing_bablok")
    expected, _, _ = fit_passing_bablok_slowly(get_points(frame))
    assert get_overall_row(result)["pb_slope"] == approx(expected, 1e-13)


def test_passing_bablok_on_a_log_scale_finds_ties_among_dilutions():
    steps = [(int(x), int(y)) for x, y in get_points(simulate_records(2, decimals=0))]
    titres = make_frame((5 * 2**x, 5 * 2**y) for x, y in steps)
    row = get_overall_row(analyze(titres, scale="ln", metric="passing_bablok", confidence=95))
    expected = fit_passing_bablok_slowly([(Fraction(x), Fraction(y)) for x, y in steps])
    assert [row["pb_slope"], *get_interval(row, "pb_slope")] == approx(expected)


@pytest.mark.parametrize(
    "points",
    [[(1, 2)], [(1, 2), (1, 3), (1, 5)], [(1, 9), (2, 6), (3, 3), (4, 1)], [(1, 2), (2, 1)]],
    ids=["one record", "constant observation", "negative association", "slope of -1"],
)
def test_passing_bablok_is_undefined_for_degenerate_data(points):
    result = analyze(make_frame(points), confidence=95, cuts=[2], require="pb_slope <= 100")
    assert get_overall_row(result)["pb_intercept"] is None
    assert get_column(result, "decision_levels", "bias") == [None]
    assert not result.passed


def test_passing_bablok_has_no_limits_for_too_few_records():
    frame = make_frame([(1, 1), (2, 3), (3, 4)])
    row = get_overall_row(analyze(frame, metric="passing_bablok", confidence=95))
    assert (row["pb_slope"], *get_interval(row, "pb_slope")) == (1.5, None, None)


def test_passing_bablok_has_limits_only_for_independent_records():
    frame = simulate_records(0)
    options = {"confidence": 95, "cuts": [5], "require": "pb_slope_low > 0"}
    assert analyze(frame.with_row_index("subject"), **options).passed
    repeated = analyze(frame.with_columns(subject=pl.row_index() // 2), **options)
    assert not repeated.passed
    assert get_interval(get_overall_row(repeated), "pb_intercept") == (None, None)
    assert get_column(repeated, "decision_levels", "low") == [None]


def test_passing_bablok_limits_at_a_level_combine_both_margins():
    frame = simulate_records(3, decimals=3)
    points = get_points(frame)
    slope, *slope_limits = fit_passing_bablok_slowly(points)
    heights = sorted(y - slope * (x - 7) for x, y in points)
    height = statistics.median(heights)
    lowest, highest = (statistics.median(y - b * (x - 7) for x, y in points) for b in slope_limits)
    # round((40 − 1.96 √40) / 2) = 14
    margins = (height - heights[13], height - lowest), (heights[-14] - height, highest - height)
    residuals = [(y - slope * (x - 7) - height, x + y) for x, y in points]
    scores = [sum(np.sign(float((r - s) * (u - v))) for s, v in residuals) for r, u in residuals]
    correlation = statistics.correlation(scores, [np.sign(float(r)) for r, _ in residuals])
    down, up = (math.sqrt(a**2 + b**2 + 2 * correlation * a * b) for a, b in margins)
    expected_low, expected_high = height - down, height + up
    result = analyze(frame, metric="passing_bablok", cuts=[7], confidence=95)
    actual = result.tables["decision_levels"].select("bias", "low", "high").row(0)
    assert actual == approx((7 - height, 7 - expected_high, 7 - expected_low))


def test_passing_bablok_intercept_interval_does_not_collapse_for_centred_data():
    frame = simulate_records(4, decimals=3)
    options = {"metric": "passing_bablok", "confidence": 95, "sign": "predicted-minus-observed"}
    levels = analyze(frame, cuts=[5], **options).tables["decision_levels"]
    centred = analyze(frame.select((pl.col("observed", "predicted") - 5).round(3)), **options)
    expected = levels.select("low", "high").row(0)
    assert get_interval(get_overall_row(centred), "pb_intercept") == approx(expected)


def test_passing_bablok_rejects_too_many_records():
    message = get_error_message(simulate_records(0, 10_001, decimals=6), metric="passing_bablok")
    assert "10,000 records" in message and "10,001" in message


# Deming


def fit_deming_slowly(frame, variance_ratio=1):
    """Return (slope, intercept) from the first principal axis of the rescaled points."""
    x, y = frame["observed"].to_numpy(), frame["predicted"].to_numpy()
    centred = np.c_[x - x.mean(), (y - y.mean()) / math.sqrt(variance_ratio)]
    run, rise = np.linalg.svd(centred)[2][0]
    slope = rise / run * math.sqrt(variance_ratio)
    return slope, y.mean() - slope * x.mean()


@pytest.mark.parametrize("variance_ratio", [1, 0.25, 4, 1e-9, 1e9])
def test_deming_matches_the_principal_axis(variance_ratio):
    frame = simulate_records(0)
    # A rule must not reset λ to its default.
    result = analyze(frame, metric=f"deming:{variance_ratio}", require="deming_slope > 0")
    row = get_overall_row(result)
    expected = fit_deming_slowly(frame, variance_ratio)
    assert (row["deming_slope"], row["deming_intercept"]) == approx(expected)


def test_deming_limits_delete_one_subject_at_a_time():
    frame = simulate_records(1, 60, subject_count=15)
    result = analyze(frame, metric="deming:2", cuts=[4], confidence=95)

    def compute_slope(records):
        return fit_deming_slowly(records, 2)[0]

    def compute_bias(records):
        slope, intercept = fit_deming_slowly(records, 2)
        return 4 - (intercept + 4 * slope)

    intervals = {
        compute_slope: get_interval(get_overall_row(result), "deming_slope"),
        compute_bias: result.tables["decision_levels"].select("low", "high").row(0),
    }
    for statistic, interval in intervals.items():
        margin = compute_multiplier(frame, skew=1) * compute_jackknife_error(frame, statistic)
        assert interval == approx((statistic(frame) - margin, statistic(frame) + margin))


def test_decision_levels_follow_the_scale_and_the_sign():
    frame = simulate_records(2)
    options = {"scale": "log10", "sign": "predicted-minus-observed", "cuts": [0, 3, 6]}
    slope, intercept = fit_deming_slowly(frame.select(pl.col("observed", "predicted").log10()))
    expected = [intercept + (slope - 1) * math.log10(level) for level in (3, 6)]
    table = analyze(frame, metric="deming", **options).tables["decision_levels"]
    assert table.columns == ["model", "method", "level", "bias"]
    assert table["bias"].to_list() == approx([None, *expected])


def test_case_weights_act_as_repeated_records():
    frame = simulate_records(3)
    options = {"metric": "deming,kappa", "cuts": [4, 6]}
    weighted = analyze(frame, weight="w", **options)
    repeated = analyze(frame[np.repeat(np.arange(frame.height), frame["w"])], **options)
    for name in ("deming_slope", "deming_intercept", "kappa", "range_agreement"):
        assert get_overall_row(weighted)[name] == approx(get_overall_row(repeated)[name])
    assert get_column(weighted, "confusion", "weight") == get_column(repeated, "confusion", "n")


def test_overall_metrics_have_no_value_in_groups_and_compare_between_models():
    result = analyze(
        simulate_records(4).with_row_index("subject"),
        predicted=["predicted", "other"],
        metric="deming,passing_bablok,kappa",
        cuts=[5],
        by="w",
        confidence=95,
    )
    for table, name in product(("ranges", "strata", "subjects"), ("deming_slope", "kappa")):
        assert set(get_column(result, table, name)) == {None}
    comparison = result.tables["comparison"].filter(weighting="record")
    first, second = get_column(result, "overall", "pb_slope", weighting="record")
    difference = comparison.filter(metric="pb_slope").select("difference", "low").row(0)
    assert difference == approx((second - first, None))
    for name in ("deming_slope", "kappa"):
        row = comparison.filter(metric=name).row(0, named=True)
        assert row["low"] < row["difference"] < row["high"]


# Agreement of ranges


def list_range_pairs(frame):
    """Return the (observed, predicted) range indices for the cutpoints 4 and <=6."""
    return [tuple((value >= 4) + (value > 6) for value in point) for point in get_points(frame)]


def compute_agreements(frame):
    """Return the observed and the chance proportion of agreement."""
    pairs = list_range_pairs(frame)
    observed, predicted = zip(*pairs, strict=True)
    chance = statistics.mean(left == right for left, right in product(observed, predicted))
    return statistics.mean(left == right for left, right in pairs), chance


def compute_kappa_slowly(frame):
    agreement, chance = compute_agreements(frame)
    return (agreement - chance) / (1 - chance)


@pytest.mark.parametrize("range_by", ["observed", "predicted", "mean"])
def test_range_agreement_and_kappa_match_direct_counts(range_by, set_limits):
    set_limits(BATCH_ROWS=16)
    frame = simulate_records(5, 120, subject_count=9)
    result = analyze(frame, metric="kappa", cuts="4,<=6", labels="a,b,c", range_by=range_by)
    counts = Counter(list_range_pairs(frame))
    assert result.tables["confusion"].drop("model").rows() == [
        ("abc"[left], "abc"[right], counts[left, right])
        for left, right in product(range(3), repeat=2)
    ]
    row = get_overall_row(result)
    assert row["range_agreement"] == approx(100 * compute_agreements(frame)[0])
    assert row["kappa"] == approx(compute_kappa_slowly(frame))
    if range_by != "mean":
        side = ("observed", "predicted").index(range_by)
        totals = Counter(pair[side] for pair in counts.elements())
        expected = [100 * counts[index, index] / totals[index] for index in range(3)]
        assert get_column(result, "ranges", "range_agreement", weighting="record") == approx(
            expected
        )


def test_kappa_limits_are_wilson_limits_for_its_jackknife_variance():
    frame = simulate_records(6).with_row_index("subject")
    agreement, chance = compute_agreements(frame)
    error = (1 - chance) * compute_jackknife_error(frame, compute_kappa_slowly)
    variance = agreement * (1 - agreement)
    sample_size = min(variance / error**2, frame.height)

    def solve_limit(multiplier, bound):
        limit = optimize.brentq(
            lambda p: (p - agreement) ** 2 - multiplier**2 * p * (1 - p) / sample_size,
            agreement,
            bound,
        )
        return (limit - chance) / (1 - chance)

    skew = (2 * agreement - 1) / math.sqrt(variance)
    expected = (
        solve_limit(compute_multiplier(frame, skew), 0),
        solve_limit(compute_multiplier(frame, 0), 1),
    )
    row = get_overall_row(analyze(frame, metric="kappa", cuts="4,<=6", confidence=95))
    assert get_interval(row, "kappa") == approx(expected)


def test_paired_kappa_limits_delete_one_subject_at_a_time():
    frame = simulate_records(6, 60, subject_count=12)

    def compute_difference(records):
        other_records = records.with_columns(predicted="other")
        return compute_kappa_slowly(other_records) - compute_kappa_slowly(records)

    options = {"predicted": ["predicted", "other"], "cuts": "4,<=6", "confidence": 95}
    comparison = analyze(frame, metric="kappa", **options).tables["comparison"]
    difference = compute_difference(frame)
    margin = compute_multiplier(frame, skew=0) * compute_jackknife_error(frame, compute_difference)
    actual = comparison.filter(metric="kappa").select("low", "high").row(0)
    assert actual == approx((difference - margin, difference + margin))


def test_perfect_agreement_in_a_small_study_does_not_prove_a_high_kappa():
    frame = make_frame((value, value + 0.1) for value in range(12))
    result = analyze(frame, cuts=[6], confidence=95, require="kappa_low > 0.8")
    assert get_overall_row(result)["kappa"] == 1
    assert 0 < get_overall_row(result)["kappa_low"] < 0.8


def test_kappa_is_undefined_if_all_values_are_in_one_range():
    row = get_overall_row(analyze(simulate_records(0), metric="kappa", cuts=[100], confidence=95))
    assert (row["range_agreement"], row["kappa"], row["kappa_low"]) == (100, None, None)


def test_a_converted_prediction_on_a_cutpoint_is_in_its_range():
    frame = make_frame([(1001, 1.001), (500, 0.5)])
    result = analyze(frame, predicted_units="g/L", metric="range_agreement", cuts=[1001])
    assert get_overall_row(result)["range_agreement"] == 100


# Error grids

PARKES_UPPER = {
    "B": [(0, 50), (30, 50), (140, 170), (280, 380), (430, 550)],
    "C": [(0, 60), (30, 60), (50, 80), (70, 110), (260, 550)],
    "D": [(0, 100), (25, 100), (50, 125), (80, 215), (125, 550)],
    "E": [(0, 150), (35, 155), (50, 550)],
}
PARKES_LOWER = {
    "B": [(50, 30), (170, 145), (385, 300), (550, 450)],
    "C": [(120, 30), (260, 130), (550, 250)],
    "D": [(250, 40), (550, 150)],
}


def compute_side(boundary, o, p):
    """Return a cross product that is positive if (`o`, `p`) is above `boundary`."""
    segments = list(pairwise(boundary))
    (x0, y0), (x1, y1) = next((item for item in segments if o <= item[1][0]), segments[-1])
    return (x1 - x0) * (p - y0) - (y1 - y0) * (o - x0)


def get_parkes_zone(o, p):
    for zone in "EDCB":
        lower = PARKES_LOWER.get(zone)
        if compute_side(PARKES_UPPER[zone], max(o, 0), p) >= 0:
            return zone
        if lower and o >= lower[0][0] and compute_side(lower, o, p) <= 0:
            return zone
    return "A"


def get_clarke_zone(o, p):
    if (o <= 70 and p >= 180) or (o >= 180 and p <= 70):
        return "E"
    if 5 * abs(p - o) <= o or (o < 70 and p < 70):
        return "A"
    if (130 <= o <= 180 and 5 * p < 7 * (o - 130)) or (o > 70 and p > 180 and p > o + 110):
        return "C"
    return "D" if 70 <= p < 180 and (o < 70 or o > 240) else "B"


ZONE_ORACLES = {"parkes": get_parkes_zone, "clarke": get_clarke_zone}


@pytest.mark.parametrize("grid", ERROR_GRIDS)
@pytest.mark.parametrize("factor", [1, 18.016])
def test_zones_match_integer_arithmetic_on_and_off_the_boundaries(grid, factor):
    points = list(product(range(-10, 705, 5), repeat=2))
    observed, predicted = np.array(points).T / factor * factor
    actual = ERROR_GRIDS[grid].assign_zones(observed, predicted)
    assert [ZONES[index] for index in actual] == [ZONE_ORACLES[grid](*point) for point in points]


@pytest.mark.parametrize("grid", ERROR_GRIDS)
def test_zone_percentages_in_mmol_per_litre(grid):
    points = [(Fraction(o, 2), Fraction(p, 5)) for o in range(0, 50, 5) for p in range(0, 150, 3)]
    factor = Fraction("18.016")
    counts = Counter(ZONE_ORACLES[grid](o * factor, p * factor) for o, p in points)
    row = get_overall_row(analyze(make_frame(points), units="mmol/l", error_grid=grid))
    for zones in (*"ABCDE", "AB"):
        expected = 100 * sum(counts[zone] for zone in zones) / len(points)
        assert row[f"zone_{zones.lower()}"] == approx(expected)


@pytest.mark.parametrize("name", ERROR_GRIDS)
def test_chart_geometry_matches_the_zones(name):
    grid, get_zone = ERROR_GRIDS[name], ZONE_ORACLES[name]
    assert all(get_zone(*point) == zone for zone, point in grid.label_positions)
    for limit in (grid.extent, 900):
        for boundary in grid.clip_boundaries(limit):
            assert np.max(boundary) <= limit + 1e-9
            for start, end in pairwise(np.array(boundary, float)):
                point, normal = 0.1 * start + 0.9 * end, (end - start)[::-1] * (1e-4, -1e-4)
                assert get_zone(*(point + normal)) != get_zone(*(point - normal))


def test_glucose_units_in_usual_spellings():
    mass_labels = ["mg/dL", "MG/DL", "mg / dl", "mg·dL⁻¹", "mg dL-1", "mg/100 mL", "mg%", "mgdl"]
    molar_labels = ["mmol/L", "mmol/l", "mM", "mmol·L⁻¹", "millimoles per litre", "mmol/ℓ"]
    assert {get_glucose_factor(label) for label in mass_labels} == {1}
    assert {get_glucose_factor(label) for label in molar_labels} == {18.016}


# Classical intervals

CLASSICAL = {"interval_method": "classical", "confidence": 90}


@pytest.mark.parametrize("has_subjects", [False, True])
def test_classical_limits_of_independent_records_match_scipy(has_subjects):
    frame = simulate_records(7, decimals=3)
    frame = frame.with_row_index("subject") if has_subjects else frame
    result = analyze(frame, metric="sd,loa", within=[0, 0.5, 9], cuts=[5, 99], **CLASSICAL)
    low_range, _, empty_range = result.tables["ranges"].filter(weighting="record").to_dicts()
    assert empty_range["within_9_low"] is None and empty_range["sd_low"] is None
    for row, records in (
        (get_overall_row(result), frame),
        (low_range, frame.filter(pl.col("observed") < 5)),
    ):
        errors = (records["observed"] - records["predicted"]).to_numpy()
        n, bias, sd = len(errors), errors.mean(), errors.std(ddof=1)
        noncentral = np.array(stats.nct.interval(0.9, n - 1, 1.96 * n**0.5)) * sd / n**0.5
        expected = {
            "bias": stats.ttest_1samp(errors, 0).confidence_interval(0.9),
            "sd": sd * np.sqrt((n - 1) / stats.chi2.ppf([0.95, 0.05], n - 1)),
            "loa_upper": bias + noncentral,
            "loa_lower": bias - noncentral[::-1],
        }
        for tolerance in (0, 0.5, 9):
            test = stats.binomtest(int((abs(errors) <= tolerance).sum()), n)
            expected[f"within_{tolerance}"] = 100 * np.array(test.proportion_ci(0.9))
        for name, interval in expected.items():
            assert get_interval(row, name) == approx(tuple(interval)), name


def compute_clustered_wilson_low(clusters):
    """Return the lower 90% limit for `clusters`, which are lists of 0 and 1."""
    sizes = np.array([len(cluster) for cluster in clusters])
    n, p = sizes.sum(), sum(map(sum, clusters)) / sizes.sum()
    if p == 0:
        return 0
    correlation = 1
    if p < 1:
        f_ratio = stats.f_oneway(*clusters).statistic
        mean_size = (n - (sizes**2).sum() / n) / (len(sizes) - 1)
        correlation = max((f_ratio - 1) / (f_ratio + mean_size - 1), 0)
    xi, z = 1 + correlation * ((sizes**2).sum() - n) / n, stats.norm.ppf(0.95)
    root = math.sqrt(xi * z**2 - 2 - 1 / n + 4 * p * (n * (1 - p) + 1))
    return (2 * n * p + xi * z**2 - 1 - z * math.sqrt(xi) * root) / (2 * (n + xi * z**2))


@pytest.mark.parametrize(("tolerance", "subject_effect"), [(0, 0), (0.6, 0), (0.6, 0.1), (9, 0)])
def test_clustered_wilson_matches_its_formula(tolerance, subject_effect):
    frame = simulate_records(8, 80, subject_count=10, decimals=5).with_columns(
        pl.col("predicted") + subject_effect * pl.col("subject")
    )
    is_within = ((pl.col("observed") - pl.col("predicted")).abs() <= tolerance).cast(int)
    clusters = frame.group_by("subject").agg(is_within)["observed"].to_list()
    complements = [[1 - value for value in cluster] for cluster in clusters]
    low, high = (
        compute_clustered_wilson_low(clusters),
        1 - compute_clustered_wilson_low(complements),
    )
    row = get_overall_row(analyze(frame, within=tolerance, **CLASSICAL))
    assert get_interval(row, f"within_{tolerance}") == approx((100 * low, 100 * high))


@pytest.mark.parametrize(
    ("subject_count", "options", "expected"),
    [
        (None, {}, {"bias": "Student's t", "sd": "χ²", "within_1": "Clopper–Pearson"}),
        (8, {}, {"within_1": "clustered Wilson with continuity correction"}),
        (None, {"weight": "w", "metric": "mape"}, {}),
    ],
)
def test_classical_changes_only_the_intervals_that_it_renames(subject_count, options, expected):
    frame = simulate_records(9, subject_count=subject_count)
    options = {"predicted": ["predicted", "other"], "metric": "sd", "within": 1, **options}
    classical = analyze(frame, **options, **CLASSICAL)
    default = analyze(frame, **options, confidence=90)
    (outcome,), (default_outcome,) = classical.outcomes, default.outcomes
    renamed = dict(outcome.interval_methods.items() - default_outcome.interval_methods.items())
    assert renamed == {("record", name): method for name, method in expected.items()}
    is_renamed = pl.col("metric").is_in(list(expected)) & (pl.col("weighting") == "record")
    assert outcome.estimates.remove(is_renamed).equals(default_outcome.estimates.remove(is_renamed))
    assert outcome.comparison.equals(default_outcome.comparison)


@pytest.mark.parametrize(
    ("options", "expected_text"),
    [
        ({"metric": "deming:0"}, "not a positive number"),
        ({"metric": "deming:two"}, "not a positive number"),
        ({"metric": "deming:inf"}, "not a positive number"),
        ({"metric": "deming:2,deming:3"}, "one λ"),
        ({"metric": "passing_bablok", "weight": "w"}, "--weight"),
        ({"metric": "kappa"}, "--cuts"),
        ({"metric": "range_agreement", "quantiles": 3}, "--cuts"),
        ({"metric": "kappa", "cuts": list(range(100))}, "at most 100 ranges"),
        ({"primary": "deming_slope"}, "--primary"),
        ({"require": "record.zone_ab >= 99"}, "--error-grid"),
        ({"require": "deming_slope > 0 in each range"}, "deming_slope"),
        ({"error_grid": "parkes", "units": "mg/L"}, "mg/dL or mmol/L"),
        ({"error_grid": "clarke", "units": "mm"}, "mg/dL or mmol/L"),
        ({"interval_method": "classical"}, "--confidence"),
    ],
)
def test_invalid_options_name_the_remedy(options, expected_text):
    assert expected_text in get_error_message(simulate_records(0), **options)
