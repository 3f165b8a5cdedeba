"""Replace species codes by common names in the report's content."""

from dataclasses import replace
from typing import Any

from standwise.field.stock import ALL, OTHER
from standwise.report.content import Content

_SPECIES_COLUMNS = {
    "stands": "leading_species",
    "stand_tables": "species",
    "stock": "species",
    "trees": "species",
    "validation_diameters": "trees",
    "validation_stock": "species",
}
"""For each table of the content, its column that holds species codes."""


def with_species_labels(content: Content) -> Content:
    """Return the content with each species' label in place of its code, in every table."""
    labels = {
        code: label for code, label in content.species_labels.items() if code not in (ALL, OTHER)
    }
    if not labels:
        return content
    tables: dict[str, Any] = {}
    for name, column in _SPECIES_COLUMNS.items():
        table = getattr(content, name)
        if table is not None and column in table:
            renamed = {code: labels.get(code, code) for code in table[column].dropna().unique()}
            tables[name] = table.assign(**{column: table[column].map(renamed)})
    densities = {labels.get(code, code): density for code, density in content.densities.items()}
    return replace(content, densities=densities, **tables)
