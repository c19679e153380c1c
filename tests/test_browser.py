"""The HTML report in a browser. REQUIRE_BROWSER=1 turns the skip into a failure.

TEST_BROWSER=firefox selects Firefox instead of Chromium. It needs playwright==1.60.0, because
Playwright 1.66 sends emulation.setMediaFeaturesOverride, which Firefox 157 does not implement.
"""

import os
import re
import shutil
from pathlib import Path

import polars as pl
import pytest
from axe_playwright_python.sync_playwright import Axe
from conftest import SAMPLES, analyze
from playwright.sync_api import expect, sync_playwright

MARKUP_TEXT = "</title></svg><img src=x onerror=alert(1)>\"'"
EXECUTABLE_NAMES = {
    "chromium": ["chromium", "chromium-browser", "google-chrome"],
    "firefox": ["firefox-esr", "firefox"],
}
PHONE_VIEWPORT = {"width": 390, "height": 800}
BROWSER_NAME = os.environ.get("TEST_BROWSER", "chromium")
chromium_only = pytest.mark.skipif(
    BROWSER_NAME != "chromium", reason="needs media emulation or history navigation"
)


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, EXECUTABLE_NAMES[BROWSER_NAME])), None)
    if not path:
        stop_test = pytest.fail if os.environ.get("REQUIRE_BROWSER") else pytest.skip
        stop_test(f"no {BROWSER_NAME} on PATH")
    # This channel controls a stock Firefox through WebDriver BiDi.
    channel = "moz-firefox" if BROWSER_NAME == "firefox" else None
    with sync_playwright() as playwright:
        yield playwright[BROWSER_NAME].launch(executable_path=path, channel=channel)


@pytest.fixture
def open_report(browser):
    """Yield a function that opens a report; assert no messages, errors, dialogs or requests."""
    events = []

    def open_page(result, **settings):
        result.write("r.html")
        page, url = (
            browser.new_page(**settings),
            Path("r.html").absolute().as_uri(),
        )
        for event in ("console", "pageerror", "dialog"):
            page.on(event, lambda payload: events.append(str(payload)))
        page.on("request", lambda request: request.url == url or events.append(request.url))
        page.goto(url)
        return page

    yield open_page
    for context in browser.contexts:
        context.close()
    assert events == []


def get_visible_subjects(page):
    return page.locator("#subjects .filterable tbody tr:visible td:first-child").all_inner_texts()


def test_sorting_and_filtering(open_report):
    page = open_report(
        analyze("subject,observed,predicted\nS1,9,0\nS2,-20,0\nS10,2e-6,0\nT,1e8,0\nU,10,0\n")
    )
    bias = page.locator("#subjects .filterable th", has_text="Bias")
    for order in ("S2 S10 S1 U T", "T U S1 S10 S2", "S1 S2 S10 T U"):
        bias.click()
        assert get_visible_subjects(page) == order.split()
    page.get_by_label("Filter subjects").fill("s1")
    assert get_visible_subjects(page) == ["S1", "S10"]


def test_page_is_readable_without_javascript(open_report):
    page = open_report(analyze(SAMPLES / "unequal_counts.csv"), java_script_enabled=False)
    assert get_visible_subjects(page) == ["A", "B", "C"]


def test_no_horizontal_scroll_at_phone_width(open_report):
    result = analyze(
        SAMPLES / "study.csv",
        predicted=["base", "covariate"],
        confidence=95,
        time="time",
        by="site",
        title="x" * 90,
    )
    page = open_report(result, viewport={"width": 375, "height": 700})
    assert page.evaluate("document.documentElement.scrollWidth") <= 375


def test_markup_in_names_is_escaped(open_report):
    frame = pl.DataFrame(
        {"subject": [MARKUP_TEXT, "B"], "observed": [3, 4], MARKUP_TEXT: [1, 2], "m": [2, 2]}
    )
    texts = {
        "units": MARKUP_TEXT,
        "title": MARKUP_TEXT,
        "note": MARKUP_TEXT,
        "time": MARKUP_TEXT,
        "by": "subject",
    }
    page = open_report(analyze(frame, predicted=[MARKUP_TEXT, "m"], **texts))
    assert page.locator("img").count() == 0
    assert page.title() == MARKUP_TEXT and MARKUP_TEXT in get_visible_subjects(page)


def make_300_subjects():
    return pl.DataFrame({"subject": range(300), "observed": range(300)}).with_columns(predicted=0)


def test_space_key_sorts_by_unrounded_values(open_report):
    page = open_report(analyze("subject,observed,predicted\nA,10.54,0\nB,10.49,0\nC,10.46,0\n"))
    header = page.locator("#subjects .filterable th", has_text="Bias")
    assert header.evaluate("header => getComputedStyle(header, '::before').content").startswith(
        '"↕"'
    )
    header.press("Space")
    assert get_visible_subjects(page) == ["C", "B", "A"]


def test_sorting_resets_scroll_position(open_report):
    page = open_report(analyze(make_300_subjects()))
    frame = page.locator(".filterable")
    frame.evaluate("frame => frame.scrollTop = 2000")
    assert frame.evaluate("frame => frame.scrollTop") == 2000
    frame.locator("th", has_text="Bias").dispatch_event("click")
    assert frame.evaluate("frame => frame.scrollTop") == 0


def test_caption_counts_filtered_rows(open_report):
    page = open_report(analyze(make_300_subjects()))
    for query, expected in (
        ("29", "13 of 300 rows match"),
        ("x", "0 of 300 rows match"),
        ("", "300 rows"),
    ):
        page.get_by_label("Filter subjects").fill(query)
        assert page.locator(".filterable caption").inner_text() == f"By subject ({expected})"


def test_largest_overlapping_point_is_on_top_and_labelled(open_report):
    rows = "A,10,30.1\nB,10,30\nC,10,30.05\nD,60,60\nE,5,6\n"
    page = open_report(analyze(f"subject,observed,predicted\n{rows}"))
    chart = page.locator("#figure-observed-predicted svg")
    box = chart.locator("circle", has_text="#2 B").bounding_box()
    center = [box["x"] + box["width"] / 2, box["y"] + box["height"] / 2]
    assert (
        page.evaluate("point => document.elementFromPoint(...point).textContent", center)[:4]
        == "#1 A"
    )
    assert {"#1", "#2", "#3"} <= set(chart.locator("text").all_text_contents())
    assert page.locator("#largest tbody td").first.inner_text() == "1"


def test_wide_table_has_scroll_hint_and_sticky_keys_at_phone_width(open_report):
    result = analyze(SAMPLES / "study.csv", predicted=["base", "covariate"], confidence=95)
    page = open_report(result, viewport=PHONE_VIEWPORT)
    table = page.locator("#ranges .table").first
    expect(table.locator(".hint")).to_be_visible()
    table.locator(".scroll").evaluate("frame => frame.scrollLeft = 999")
    first, second = (table.locator("tbody td").nth(n).bounding_box() for n in (0, 1))
    assert first["x"] >= 0 and second["x"] >= first["x"] + first["width"] - 1
    assert "covariate" in page.locator(".filterable thead").inner_text()


def test_opening_fits_first_viewport(open_report):
    rule = "record.mae <= 2.5"
    result = analyze(SAMPLES / "study.csv", predicted=["base", "covariate"], require=rule)
    page = open_report(result, viewport={"width": 1280, "height": 800})
    assert rule in page.locator(".verdict").inner_text()
    for selector in (".verdict", ".summary", ".opening table", ".opening figure", "#findings"):
        box = page.locator(selector).bounding_box()
        assert box["y"] + box["height"] <= 800, selector


@chromium_only
def test_print_layout_fits_a4_with_long_model_names(open_report):
    study = pl.read_csv(SAMPLES / "study.csv")
    models = {f"{'long_name_' * 6}{n}"[-60:]: pl.col("base") * (1 + n / 20) for n in range(7)}
    options = {"time": "time", "by": "site", "confidence": 95, "metric": "mape"}
    result = analyze(study.with_columns(**models), predicted=list(models), **options)
    # The width of A4 within the margins.
    page = open_report(result, viewport={"width": 688, "height": 900})
    page.emulate_media(media="print")
    assert page.evaluate("document.documentElement.scrollWidth") == 688
    assert len(re.findall(rb"/Type\s*/Page\b", page.pdf(format="A4"))) <= 15


def analyze_3000_subjects():
    """Model a is worst for the last subjects. Model b is worst for S7, and X is excluded."""
    number = pl.int_range(3000)
    frame = pl.select(
        subject=pl.format("S{}", number),
        observed=100.0,
        a=100 + number / 1000,
        b=pl.when(number == 7).then(130).otherwise(104 + number / 10_000),
    )
    excluded = frame.head(1).with_columns(subject=pl.lit("X"), observed=pl.lit(None, float))
    return analyze(pl.concat([frame, excluded]), predicted=["a", "b"], sections="subjects")


def test_truncated_table_sorts_to_second_models_worst_subject(open_report):
    page = open_report(analyze_3000_subjects())
    header = page.locator(".filterable th", has_text="RMSE").last
    for _ in ("ascending", "descending"):
        header.dispatch_event("click")
    cells = page.locator(".filterable tbody tr").first.locator("td").all_inner_texts()
    assert (cells[0], cells[-1]) == ("S7", "30.0")


def test_filter_explains_omitted_subjects(open_report):
    page = open_report(analyze_3000_subjects())
    shown_names = page.locator(".filterable tbody td:first-child").all_text_contents()
    unlisted_name = next(name for n in range(300, 3000) if (name := f"S{n}") not in shown_names)
    for query, expected in (
        (unlisted_name, f"{unlisted_name}: not shown, because the table is limited to 2,000 rows"),
        ("x", "X: not shown, because all their rows were excluded."),
    ):
        page.get_by_label("Filter subjects").fill(query)
        expect(page.get_by_role("status")).to_contain_text(expected)
    page.get_by_label("Filter subjects").fill("S2999")
    expect(page.get_by_role("status")).to_be_empty()


def test_filter_searches_full_names_and_lists_exact_match_first(open_report):
    long_name = f'{"x" * 40}"middle"{"y" * 40}'
    names = ["A1", "B", "BA", "AB", long_name]
    page = open_report(analyze(pl.DataFrame({"subject": names, "observed": 1, "predicted": 2})))
    page.get_by_label("Filter subjects").fill("b")
    assert get_visible_subjects(page) == ["B", "AB", "BA"]
    page.get_by_label("Filter subjects").fill("middle")
    assert get_visible_subjects(page) == [f"{'x' * 30}…{'y' * 29}"]
    page.get_by_label("Filter subjects").fill("")
    assert get_visible_subjects(page)[:4] == ["A1", "AB", "B", "BA"]


@chromium_only
def test_filter_matches_rows_after_back_navigation(browser):
    analyze(SAMPLES / "unequal_counts.csv", output="r.html")
    with browser.new_page() as page:
        page.goto(Path("r.html").absolute().as_uri())
        page.get_by_label("Filter subjects").fill("B")
        page.goto("about:blank")
        page.go_back()
        state = page.get_by_label("Filter subjects").input_value(), get_visible_subjects(page)
    assert state in [("", ["A", "B", "C"]), ("B", ["B"])]


def test_sticky_column_covers_scrolled_sort_arrows(open_report):
    result = analyze(SAMPLES / "study.csv", predicted=["base", "covariate"], metric="mape")
    page = open_report(result, viewport=PHONE_VIEWPORT)
    page.locator(".filterable").scroll_into_view_if_needed()
    topmost_labels = page.locator(".filterable").evaluate("""frame => {
        frame.scrollLeft = 999;
        const box = frame.querySelector("th[scope=col]").getBoundingClientRect();
        const labels = new Set();
        for (let x = box.left + 1; x < box.right - 1; x += 2)
            for (let y = box.top + 1; y < box.bottom - 1; y += 2)
                labels.add(document.elementFromPoint(x, y).textContent);
        return [...labels];
    }""")
    assert topmost_labels == ["Subject"]


def test_gate_result_stays_visible_at_phone_width(open_report):
    rules = ["rmse <= 1.234567 in each subject", "record.mae <= 99"]
    result = analyze(SAMPLES / "study.csv", predicted=["base", "covariate"], require=rules)
    page = open_report(result, viewport=PHONE_VIEWPORT)
    cell = page.locator("#gates td", has_text="FAIL").first
    cell.scroll_into_view_if_needed()
    for offset in (0, 999):
        page.locator("#gates .scroll").first.evaluate("(frame, x) => frame.scrollLeft = x", offset)
        expect(cell).to_be_in_viewport(ratio=0.99)


@chromium_only
def test_printed_table_repeats_outcome_and_row_labels(open_report):
    study = pl.read_csv(SAMPLES / "study.csv").with_columns(analyte=pl.lit("parent"))
    page = open_report(analyze(study, predicted=["base", "covariate"], outcome="analyte"))
    repeated_key = page.locator("#ranges .again td").first
    expect(repeated_key).to_have_css("color", "rgba(0, 0, 0, 0)")
    page.emulate_media(media="print")
    expect(repeated_key).not_to_have_css("color", "rgba(0, 0, 0, 0)")
    # The header is the part of a table that is repeated on each page.
    assert page.locator("#ranges thead").first.inner_text().strip().startswith("parent: ")


@chromium_only
@pytest.mark.parametrize("color_scheme", ["light", "dark"])
def test_page_has_no_accessibility_violations(open_report, color_scheme):
    result = analyze(
        pl.read_csv(SAMPLES / "study.csv").head(40),
        predicted=["base", "covariate"],
        require=["record.mae <= 0.1", "record.mae <= 99"],
        confidence=95,
        time="time",
        note="Simulated data.",
    )
    page = open_report(result, color_scheme=color_scheme)
    report = Axe().run(page)
    assert report.violations_count == 0, report.generate_report()
    checked_rules = {rule["id"] for rule in report.response["passes"]}
    assert {"color-contrast", "aria-roles", "label", "svg-img-alt"} <= checked_rules
