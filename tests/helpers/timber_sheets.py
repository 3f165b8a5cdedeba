"""Trees on one plot, read as a project reads them."""

import pandas as pd
from sheets import error_of, inputs_of

PLOT = "plot_id,area_m2\n1,100000\n"
SAW_AND_PULP = {
    "sawlog": {"min_dbh_cm": 25, "top_cm": 18, "min_length_m": 3.1},
    "pulp": {"min_dbh_cm": 10, "top_cm": 7},
}


def sheet_of(columns):
    """Return the text of a tree sheet with these columns, all on the one plot."""
    return pd.DataFrame(columns).assign(plot_id=1).to_csv(index=False)


def survey_of(folder, columns, **sections):
    """Return the survey that a project with these sections reads from the trees."""
    return inputs_of(folder, PLOT, sheet_of(columns), **sections).survey


def trees_with(folder, columns, **sections):
    """Return the tree table, with its quantities, that a project with these sections reads."""
    return survey_of(folder, columns, **sections).trees


def refusal(folder, columns, **sections):
    """Return the error message that the trees cause, and check that it names just one problem."""
    message = error_of(folder, PLOT, sheet_of(columns), **sections)
    assert "problems" not in message, message
    return message


def notes_of(survey):
    return " ".join(map(str, survey.notes))
