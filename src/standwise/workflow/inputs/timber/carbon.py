"""The steps for what a carbon verifier asks for beside carbon: CO₂ equivalent, roots and snags.

A *snag* is a standing dead tree. An ``Assembly`` (see ``assembly.py``) collects the steps that
compute the trees' quantities. A formula of the user's under one of these names overrules the step.
"""

import numpy as np
import pandas as pd

from standwise.attributes import CO2_PER_CARBON
from standwise.field.timber.formulas import Equation, Formula
from standwise.notes import counted, listing
from standwise.project import Project
from standwise.workflow.inputs.timber.assembly import Assembly
from standwise.workflow.inputs.timber.sets import equation_set

MAX_ROOT_RATIO = 5
"""A larger ratio of roots to the biomass above ground is taken for a percentage."""


def add_co2e_and_roots(project: Project, assembly: Assembly, known_columns: set[str]) -> None:
    """Add the steps for CO₂ equivalent and roots, as far as the other quantities allow.

    ``known_columns`` are the columns of all those quantities, whether or not they have steps yet.
    """
    if "carbon_t" in known_columns and _is_wanted(project, "co2e"):
        formula, variables = Formula.parse("carbon"), {"carbon": "carbon_t"}
        assembly.add(
            Equation("co2e_t", formula, factor=CO2_PER_CARBON, variables=variables),
            "CO₂ equivalent is 44/12 of carbon, which is the ratio of their molecular weights.",
        )
    ratios = assembly.settings.root_ratio
    if "biomass_t" not in known_columns:
        if ratios:
            assembly.findings.errors.append(
                "In [trees], root_ratio needs biomass. Name equations that give it, or give "
                "per_tree in [attributes.biomass]."
            )
    elif _is_wanted(project, "root_biomass"):
        (_add_root_ratios if ratios else equation_set(project).add_roots)(assembly)


def _add_root_ratios(assembly: Assembly) -> None:
    """Add the step that gives roots as the user's share of the biomass above ground."""
    table, species = assembly.settings.root_ratio or {}, assembly.species
    ratios = species.numbers(table)
    if absent := species.live_among(np.isnan(ratios)):
        assembly.findings.errors.append(
            f"In [trees], root_ratio has no value for {listing(absent, 40)}. Add them or 'other'."
        )
    if (ratios > MAX_ROOT_RATIO).any():
        assembly.findings.errors.append(
            f"In [trees], a root_ratio is above {MAX_ROOT_RATIO}. Give a ratio, such as 0.24, and "
            "not a percentage."
        )
    shares = [
        f"{ratio:g}" + (f" ({key})" if len(table) > 1 else "") for key, ratio in table.items()
    ]
    assembly.add(
        Equation(
            "root_biomass_t",
            Formula.parse("ratio * biomass"),
            variables={"biomass": "biomass_t"},
            coefficients={"ratio": ratios},
        ),
        f"Roots weigh {' or '.join(shares)} of the biomass above ground.",
    )


def add_snags(project: Project, assembly: Assembly, biomass_t: pd.Series | None) -> bool:
    """Add the step for the snags' biomass if every snag has one, and return whether it was added.

    ``biomass_t`` has each tree's biomass, if there is an equation for it. An equation that knows
    nothing of decay is used for snags only if the project asks for them.
    """
    if biomass_t is None or not _is_wanted(project, "snag_biomass"):
        return False
    *_, equation = (step for step in assembly.steps if "biomass_t" in step.gives)
    knows_decay, is_snag = "decay_class" in equation.reads, ~assembly.trees["live"]
    is_asked_for = _is_named(project, "snag_biomass")
    if not is_snag.any() or not (knows_decay or is_asked_for):
        return False
    # Leaving out their plots would favour the plots without snags, and so bias the estimate.
    if lacking := int((is_snag & biomass_t.isna()).sum()):
        needs = "a height, a decay class" if knows_decay else "what the equation reads"
        assembly.findings.advise(
            f"There is no snag_biomass, as {counted(lacking, 'snag')} cannot be weighed. Each "
            f"needs {needs} and a species that the equations have."
        )
        return False
    how = "less what decay and broken tops have taken" if knows_decay else "with no loss to decay"
    assembly.add(
        Equation("snag_biomass_t", Formula.parse("biomass"), variables={"biomass": "biomass_t"}),
        f"Snags are weighed by the equation for biomass, {how}.",
    )
    return True


def _is_named(project: Project, name: str) -> bool:
    """Return whether the project names an attribute, or any part of it."""
    model = project.model
    named = [*(model.attributes or []), *(model.responses or []), *project.attributes]
    return any(name in mention for mention in named)


def _is_wanted(project: Project, name: str) -> bool:
    """Return whether an attribute is to be delivered, and has no formula of the user's."""
    formulas = {key for key, section in project.attributes.items() if section.per_tree}
    is_delivered = not project.model.attributes or _is_named(project, name)
    return is_delivered and formulas.isdisjoint([name, f"{name}_t"])
