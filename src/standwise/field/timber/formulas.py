"""The user's own equations.

An equation is arithmetic on named values. It is parsed into a tree of the few operations listed
here and is never run as code.
"""

import ast
import math
import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Self

import numpy as np
from numpy.typing import NDArray

from standwise.errors import InputError
from standwise.field.timber.quantities import Values
from standwise.units import FOOT_M, INCH_CM

MAX_LENGTH = 500
"""The most characters that a formula may have."""

_TREE_SIZES = {
    "dbh_cm": ("dbh_cm", 1.0, 1),
    "dbh_mm": ("dbh_cm", 10.0, 1),
    "dbh_m": ("dbh_cm", 0.01, 1),
    "dbh_in": ("dbh_cm", 1 / INCH_CM, 1),
    "height_m": ("height_m", 1.0, 1),
    "height_ft": ("height_m", 1 / FOOT_M, 1),
    "basal_area_m2": ("dbh_cm", math.pi / 200**2, 2),
    "pi": ("dbh_cm", math.pi, 0),
}
"""The names that any formula may use. Each is (column, factor, power): factor * column^power.
A power of 0 makes a constant, such as pi."""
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
RULE = (
    f"An equation has up to {MAX_LENGTH} characters: numbers with decimal points, + - * / ^, "
    f"brackets, < and >, the functions {', '.join(_FUNCTIONS)}, "
    f"the sizes {', '.join(_TREE_SIZES)}, "
    "and the names of coefficients, of other quantities and of the tree sheet's columns."
)
"""The sentence by which error messages say what a formula may contain."""
_COMMA_IN_NUMBER = re.compile(r"(?<![\w.])(\d+),(\d+)(?![\d.])")
_UNREADABLE = (SyntaxError, ValueError, OverflowError, RecursionError)


@dataclass(frozen=True)
class Formula:
    """An arithmetic expression that has been parsed and checked.

    >>> formula = Formula.parse("form * basal_area_m2 * height_m")
    >>> formula.names
    ('form',)
    >>> formula({"dbh_cm": np.array([40.0]), "height_m": 20.0, "form": 0.5}).round(2)
    array([1.26])
    """

    body: ast.expr
    names: tuple[str, ...]
    """The names of its variables, other than the trees' sizes."""

    @classmethod
    def parse(cls, text: str) -> Self:
        """Read a formula, or raise an ``InputError`` that says what is wrong with it."""
        try:
            return cls(*_parse(text))
        except _UNREADABLE as error:
            raise InputError(
                f"Cannot read the equation '{text[:80]}': {_explain(text, error)}"
            ) from error

    @classmethod
    def of_column(cls, header: str) -> Self:
        """Return the formula that is just one variable, whose name may have spaces and brackets."""
        return cls(ast.Name(header), () if header.lower() in _TREE_SIZES else (header,))

    def __call__(self, values: Values) -> NDArray[np.float64]:
        """Return the formula's value for each tree.

        It is NaN where a variable is missing, or where the arithmetic has no finite result.
        """

        def variable(name: str) -> NDArray:
            if name in self.names:
                return values[name]
            column, factor, power = _TREE_SIZES[name.lower()]
            return factor * values[column] ** power

        with np.errstate(all="ignore"):
            # Adding zeros gives each tree a value even if the formula is a constant.
            result = _evaluate(self.body, variable) + np.zeros(len(values["dbh_cm"]))
        return np.where(np.isfinite(result), result, np.nan)


def _parse(text: str) -> tuple[ast.expr, tuple[str, ...]]:
    """Return the checked syntax tree of a formula, and the names of its variables."""
    if len(text) > MAX_LENGTH:
        raise ValueError("it is too long")
    names: dict[str, None] = {}

    def record(name: str) -> float:
        if name.lower() not in _TREE_SIZES:
            names[name] = None
        return 1.0

    body = ast.parse(" ".join(text.replace("^", "**").split()), mode="eval").body
    with np.errstate(all="ignore"):
        _evaluate(body, record)  # A trial run, which refuses unknown operations and finds names.
    return body, tuple(names)


def _explain(text: str, error: Exception) -> str:
    """Return the cause of an error in a formula, and its cure."""
    cause = error.msg if isinstance(error, SyntaxError) else str(error)
    # The comma of max(0,5 * x) parts two arguments, and is not what is wrong with a formula.
    with suppress(*_UNREADABLE):
        for call in re.findall(r"\b(?:min|max)\([^()]*\)", text):
            _parse(call)
            text = text.replace(call, call.replace(",", ", "))
    if number := _COMMA_IN_NUMBER.search(text):
        whole, rest = number.groups()
        could_be_thousands = len(rest) == 3 and not whole.startswith("0")
        thousands = f", or {whole}{rest} if the comma marks thousands" if could_be_thousands else ""
        return (
            f"{number[0]} has a decimal comma. Write every number with a decimal point, as in "
            f"{whole}.{rest}{thousands}. A comma only parts the two arguments of min and max."
        )
    if cause.startswith("leading zeros"):
        cause = "a whole number begins with 0"
    return f"{cause}. {RULE}"


def _evaluate(node: ast.expr, variable: Callable[[str], NDArray | float]) -> NDArray | float:
    """Return the value of a syntax tree, or raise a ``ValueError`` if it is not plain arithmetic.

    ``variable`` returns the value of a name.
    """

    def value(part: ast.expr) -> NDArray | float:
        return _evaluate(part, variable)

    match node:
        case ast.Tuple():
            raise ValueError("a comma may only part the two arguments of min and max")
        case ast.Constant(value=int() | float() as number):
            return float(number)
        case ast.Name(id=name):
            return variable(name)
        case ast.BinOp(left, operator, right) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](value(left), value(right))
        case ast.UnaryOp(operator, operand) if type(operator) in _OPERATORS:
            return _OPERATORS[type(operator)](value(operand))
        case ast.Compare(left, [test], [right]) if type(test) in _COMPARISONS:
            difference = value(left) - value(right)
            return np.where(np.isnan(difference), np.nan, _COMPARISONS[type(test)](difference, 0))
        case ast.Call(ast.Name(id=name), arguments, []) if name.lower() in _FUNCTIONS:
            function = _FUNCTIONS[name.lower()]
            if len(arguments) == function.nin:  # That is its number of inputs.
                return function(*map(value, arguments))
    raise ValueError(f"'{ast.unparse(node)}' is not understood")


@dataclass(frozen=True)
class Equation:
    """A step that computes one column by a formula. A result below zero counts as zero."""

    column: str
    formula: Formula
    factor: float = 1.0
    """The factor from the formula's unit to the column's."""
    variables: Mapping[str, str] = field(default_factory=dict)
    """The column of the trees that each of the formula's variables stands for."""
    coefficients: Mapping[str, NDArray] = field(default_factory=dict)
    """The values of each of the formula's coefficients, by species."""
    applies: NDArray[np.bool_] | None = None
    """Whether it applies to each species; None for all. The others keep their earlier value."""
    site_error_pct: float | None = None
    """For a built-in equation: the standard deviation of its bias from one forest to another."""

    @property
    def reads(self) -> tuple[str, ...]:
        """The columns of the tree table that the equation needs."""
        return "dbh_cm", "height_m", *self.variables.values()

    @property
    def gives(self) -> tuple[str, ...]:
        """The one column that the equation computes."""
        return (self.column,)

    def __call__(self, trees: Values) -> Values:
        """Return the column, and flags on the trees for which the formula was negative."""
        species = trees["species"]
        rows = slice(None) if self.applies is None else np.flatnonzero(self.applies[species])
        values = {size: trees[size][rows] for size in ("dbh_cm", "height_m")}
        values |= {name: trees[column][rows] for name, column in self.variables.items()}
        values |= {name: table[species[rows]] for name, table in self.coefficients.items()}
        unclipped = self.factor * self.formula(values)
        result = np.full(len(species), trees.get(self.column, np.nan))
        result[rows] = unclipped.clip(min=0)
        was_negative = np.full(len(species), trees.get(negative_flag(self.column), False))
        was_negative[rows] = unclipped < 0
        return {self.column: result, negative_flag(self.column): was_negative}


def negative_flag(column: str) -> str:
    """Return the name of the flags on trees whose equation for this column fell below zero."""
    return f"{column} < 0"
