"""Helpers that read the parts of a Markdown report."""


def get_section(report, title):
    """Return the text of the section of `report` that is headed `title`."""
    _, heading, rest = report.partition(f"\n## {title}\n")
    assert heading, f"the report has no section {title!r}"
    return rest.partition("\n## ")[0]


def parse_table_rows(text):
    """Return the cells of every header and body row of the Markdown tables in `text`."""
    lines = (line for line in text.splitlines() if line.startswith("|") and "---" not in line)
    return [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
