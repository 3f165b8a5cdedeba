"""The named sets of equations. To add one, write its ``EquationSet`` and list it in ``SETS``."""

import shapely

from standwise.errors import InputError
from standwise.project import Project
from standwise.project.products import Products
from standwise.project.section import suggestion
from standwise.workflow.inputs.timber.sets.finland import FINLAND
from standwise.workflow.inputs.timber.sets.pantropical import PANTROPICAL
from standwise.workflow.inputs.timber.sets.record import EquationSet
from standwise.workflow.inputs.timber.sets.us import US

SETS = {equations.name: equations for equations in (US, FINLAND, PANTROPICAL)}


def equation_set(project: Project) -> EquationSet:
    """Return the set that a project names, or else one that does nothing."""
    name = project.trees.equations if project.trees else None
    if name is not None and name not in SETS:
        raise InputError(
            f"In [trees], the equations '{name}' are not known. {suggestion(name, SETS)}"
        )
    return EquationSet() if name is None else SETS[name]


def products_of(project: Project) -> Products:
    """Return the project's own products, or else those of its set of equations."""
    return project.products or equation_set(project).products


def set_at(longitude: float, latitude: float) -> EquationSet | None:
    """Return the set that suits a place, if any does.

    >>> [set_at(*place).name for place in [(-122.2, 44.2), (24.3, 61.8), (-60, -3)]]
    ['us', 'finland', 'pantropical']
    >>> set_at(-78.3, 45.6), set_at(19.8, 64.2)
    (None, None)
    """
    for equations in SETS.values():
        if shapely.contains_xy(shapely.from_wkt(equations.outline), longitude, latitude):
            return equations
    return None
