"""The figures of a comparison."""

from types import SimpleNamespace

import pandas as pd
import pytest

from standwise.report.compare_figures import comparison_figures


@pytest.mark.parametrize(
    ("attribute_count", "title"),
    [(5, "Sets"), (7, "Sets\n(RMSE of the first 5 of 7 attributes)")],
)
def test_a_panel_chart_says_when_it_leaves_attributes_out(attribute_count, title):
    names = [f"volume{number}" for number in range(attribute_count)]
    scores = pd.DataFrame({"set": ["heights", "covers"], "H": [1, 2], "within_noise": True})
    scores[[f"{name}_rmse" for name in names]] = 1.0
    table = SimpleNamespace(name="sets", title="Sets", rows=("set",), columns=())
    comparison = SimpleNamespace(
        attributes={name: SimpleNamespace(label=name, unit="m³/ha") for name in names},
        criterion="H",
        scored_tables=lambda: [(table, scores)],
    )
    [(_, figure)] = comparison_figures(comparison)
    assert figure.get_suptitle() == title
    assert len(figure.axes) == 1 + 5
