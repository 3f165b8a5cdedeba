"""The equations in use as plain data, from which a verifier could work out any tree again.

Each equation is a dictionary, with these keys:

- ``gives``: the columns of the tree table that it computes, whose names end in their units;
- ``source``: the sentence that describes it in the report;
- ``formula``: its arithmetic, in the notation of the user's own formulas;
- ``coefficients``: a list of rows, each of which has the ``species`` that it is for.
"""

import ast
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from standwise.field.timber.formulas import Equation
from standwise.field.timber.quantities import Particulars


def particulars(
    gives: Iterable[str], source: str, formula: str, coefficients: pd.DataFrame | None = None
) -> Particulars:
    """Return an equation as plain data. Coefficients that a row lacks are left out of it."""
    records = [] if coefficients is None else coefficients.to_dict("records")
    rows = [{key: value for key, value in row.items() if pd.notna(value)} for row in records]
    return {"gives": list(gives), "source": source, "formula": formula, "coefficients": rows}


def by_species(species: pd.Index, columns: Mapping[str, Any]) -> pd.DataFrame:
    """Return a table of coefficients, without the species that have none."""
    table = pd.DataFrame({name: np.asarray(values) for name, values in columns.items()}, species)
    return table.dropna(how="all").rename_axis("species").reset_index()


def of_formula(equation: Equation, source: str, species: pd.Index) -> Particulars:
    """Return the particulars of a formula."""
    formula = ast.unparse(equation.formula.body).replace("**", "^")
    if equation.factor != 1:
        formula = f"{equation.factor:.10g} * ({formula})"
    renamed = [
        f"{name} is {column.replace('sheet:', 'the column ')}"
        for name, column in equation.variables.items()
        if name != column
    ]
    formula += f", where {' and '.join(renamed)}" if renamed else ""
    table = by_species(species, equation.coefficients)
    if equation.applies is not None:
        table = pd.DataFrame({"species": species[equation.applies]})
    return particulars(equation.gives, source, formula, table)
