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
    """The estimate, and then its margin or its two limits."""
    return [float(part.replace(",", "")) for part in re.findall(r"[\d,.]+", cell)]


def estimate_and_limits(cell):
    first, *rest = figures(cell)
    if "±" in cell:
        return [first, first - rest[0], first + rest[0]]
    return [0, 0, first] if cell.startswith("up to") else [first, *(rest or [first, first])]


def printed_pages(page, paper="A4"):
    return len(re.findall(rb"/Type\s*/Page\b", page.pdf(format=paper)))
