"""Screen sizes, and readers of what a page in the browser shows."""

import re

DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 844}


def text_of(page, query):
    return " ".join(page.inner_text(query).split())


def cells_of(page, query):
    """A table's rows by their first cell."""
    read = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    rows = page.eval_on_selector_all(f"{query} tr", read)
    return {row[0]: row[1:] for row in ([" ".join(cell.split()) for cell in row] for row in rows)}


def figures(cell):
    return [float(part.replace(",", "")) for part in cell.split("±")]


def printed_pages(page, paper="A4"):
    return len(re.findall(rb"/Type\s*/Page\b", page.pdf(format=paper)))
