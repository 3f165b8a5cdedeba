"""Trees on one plot, read as a project reads them."""

import pandas as pd
from sheets import error_of, inputs_of

PLOT = "plot_id,area_m2\n1,100000\n"
SAW_AND_PULP = {
    "sawlog": {"min_dbh_cm": 25, "top_cm": 18, "min_length_m": 3.1},
    "pulp": {"min_dbh_cm": 10, "top_cm": 7},
}


def sheet_of(columns):
    return pd.DataFrame(columns).assign(plot_id=1).to_csv(index=False)


def survey_of(folder, columns, **sections):
    return inputs_of(folder, PLOT, sheet_of(columns), **sections).survey


def trees_with(folder, columns, **sections):
    return survey_of(folder, columns, **sections).trees


def refusal(folder, columns, **sections):
    """The one problem that the user is told of."""
    message = error_of(folder, PLOT, sheet_of(columns), **sections)
    assert "problems" not in message, message
    return message


def notes_of(survey):
    return " ".join(map(str, survey.notes))
