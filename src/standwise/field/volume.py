"""Tree volumes from the user's own equations.

An equation is arithmetic on a tree's diameter and height. It is parsed into a tree of the few
operations listed here and is never run as code.
"""

import ast
import math
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.field.attributes import tree_basal_area_m2
from standwise.units import FOOT_M, INCH_CM

MAX_LENGTH = 500

_OPERATORS: dict[type, np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.USub: np.negative,
    ast.UAdd: np.positive,
}
_COMPARISONS: dict[type, Callable] = {
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
}
_FUNCTIONS: dict[str, np.ufunc] = {
    "ln": np.log,
    "log10": np.log10,
    "exp": np.exp,
    "sqrt": np.sqrt,
    "min": np.minimum,
    "max": np.maximum,
}


def tree_volumes(equation: str, dbh_cm: NDArray, height_m: NDArray) -> NDArray[np.float64]:
    """The equation's value for each tree; missing where a height is, or where it has none.

    >>> tree_volumes("0.5 * basal_area_m2 * height_m", np.array([40.0]), np.array([20.0])).round(2)
    array([1.26])
    """
    variables = {
        "dbh_cm": dbh_cm,
        "dbh_mm": dbh_cm * 10,
        "dbh_m": dbh_cm / 100,
        "dbh_in": dbh_cm / INCH_CM,
        "height_m": height_m,
        "height_ft": height_m / FOOT_M,
        "basal_area_m2": tree_basal_area_m2(dbh_cm),
        "pi": np.full(len(dbh_cm), math.pi),
    }
    rule = (
        f"An equation has up to {MAX_LENGTH} characters: numbers with decimal points, + - * / ^, "
        f"brackets, < and >, the functions {', '.join(_FUNCTIONS)}, and {', '.join(variables)}."
    )
    try:
        if len(equation) > MAX_LENGTH:
            raise ValueError("it is too long")
        parsed = ast.parse(" ".join(equation.replace("^", "**").split()), mode="eval")
        with np.errstate(all="ignore"):
            values = _evaluate(parsed.body, variables) + np.zeros(len(dbh_cm))
    except (SyntaxError, ValueError, OverflowError, RecursionError) as error:
        cause = error.msg if isinstance(error, SyntaxError) else error
        raise InputError(f"Cannot read the equation '{equation[:80]}': {cause}. {rule}") from error
    return np.where(np.isfinite(values), values, np.nan)


def _evaluate(node: ast.expr, variables: Mapping[str, NDArray]) -> NDArray | float:
    def value(part: ast.expr) -> NDArray | float:
        return _evaluate(part, variables)

    match node:
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.Name(id=name) if name.lower() in variables:
            return variables[name.lower()]
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](value(left), value(right))
        case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](value(operand))
        case ast.Compare(left, [test], [right]) if type(test) in _COMPARISONS:
            difference = value(left) - value(right)
            return np.where(np.isnan(difference), np.nan, _COMPARISONS[type(test)](difference, 0))
        case ast.Call(ast.Name(id=name), arguments, []) if name.lower() in _FUNCTIONS:
            function = _FUNCTIONS[name.lower()]
            if len(arguments) == function.nin:
                return function(*map(value, arguments))
    raise ValueError(f"'{ast.unparse(node)}' is not understood")


def volumes_by_species(
    trees: pd.DataFrame, equations: Mapping[str, tuple[str, float]]
) -> pd.Series:
    """Volumes in m³, given each species' equation and the m³ in its unit; missing without one."""
    volume = pd.Series(np.nan, index=trees.index)
    for species, (equation, unit_m3) in equations.items():
        chosen = trees[trees["species"] == species]
        sizes = chosen["dbh_cm"].to_numpy(), chosen["height_m"].to_numpy()
        volume[chosen.index] = unit_m3 * tree_volumes(equation, *sizes)
    return volume
