"""Collecting the steps that compute a project's tree quantities, and putting them in order.

A *quantity* is what one tree holds, such as its volume or biomass. A *step* computes some: it
``reads`` columns of the tree table and ``gives`` others. A *taper* model gives the diameter along
the stem, which is needed to cut it into products.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import pandas as pd

from standwise.errors import InputError
from standwise.field.timber.formulas import Equation
from standwise.field.timber.quantities import Particulars, Quantities, Step
from standwise.field.timber.stems import Taper
from standwise.io.sheets.names import toml_text
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, listing
from standwise.project.field import TreeSettings
from standwise.workflow.inputs.timber.particulars import of_formula
from standwise.workflow.inputs.timber.records import folded
from standwise.workflow.inputs.timber.species import SheetSpecies


@dataclass
class Assembly:
    """The steps that have been collected so far, and the inputs from which more are made."""

    settings: TreeSettings
    sheet: Sheet
    trees: pd.DataFrame
    """The tree table. Whatever adds a step also adds the columns that the step reads."""
    species: SheetSpecies
    findings: Findings
    place: tuple[float, float] | None = None
    """The plots' longitude and latitude, if known."""
    steps: list[Step] = field(default_factory=list)
    """The steps, in order. Of two that give the same column, the later overrules the earlier."""
    sources: list[str] = field(default_factory=list)
    """Sentences for the report that name the equations and limits."""
    particulars: list[Particulars] = field(default_factory=list)
    """The equations as plain data. Whatever adds a step that is no formula also adds these."""
    taper: Taper | None = None

    @property
    def columns(self) -> set[str]:
        """The columns that the steps so far give."""
        return {column for step in self.steps for column in step.gives}

    def add(self, step: Step, source: str = "") -> None:
        """Add a step, with any sentence that describes it in the report."""
        self.steps.append(step)
        if source:
            self.sources.append(source)
        if isinstance(step, Equation):
            self.particulars.append(of_formula(step, source, self.species.names))

    def ask_about_species(
        self, unknown: list[str], cure: str, code: str, stand_in: str | None = None
    ) -> None:
        """Record the error that the set of equations lacks the ``unknown`` species.

        ``cure`` says how the user can name a species. The message shows the setting to write for
        the species ``code``, filled in with ``stand_in`` if there is one.
        """
        self.findings.errors.append(
            f"{self.sheet.name}: the {self.settings.equations} equations have no species "
            f"{listing(unknown, 40)}. Say in [trees] what each is, by {cure}: "
            f'species = {{ {toml_text(code)} = "{stand_in or "..."}" }}. For one that only borrows '
            f'the equations of another, write {toml_text(code)} = {{ like = "..." }}.'
        )

    def note_readings(self, names_by_code: Mapping[str, str]) -> None:
        """Note how each code was read, since a crew's code may be another species' symbol."""
        readings = [
            f"{code} as {name}"
            for code, name in names_by_code.items()
            if folded(code) != folded(name)
        ]
        if readings:
            self.findings.advise(f"The equations take {listing(readings, 60)}.")

    def finish(self) -> Quantities:
        """Return the steps as one chain that can be run, with the sentences that describe it."""
        sources = list(self.sources)
        if self.steps:
            sources.append(
                "The errors leave out those of the equations, unless the project gives them."
            )
        return Quantities(
            species=self.species.names,
            steps=self._ordered_steps(),
            sources=tuple(sources),
            records=self.species.records,
            particulars=tuple(self.particulars),
        )

    def _ordered_steps(self) -> tuple[Step, ...]:
        """Return the steps so that each follows those that it reads from or overrules.

        For example, a user's formula for volume follows a set's step for volume, which it
        overrules. Bucking reads the volume, and so follows both, whenever it was added.
        """
        steps = self.steps
        order = TopologicalSorter[int]()
        for position, step in enumerate(steps):
            outputs = set(step.gives)
            inputs = set(step.reads) - outputs
            for other_position, other in enumerate(steps):
                reads_from_other = not inputs.isdisjoint(other.gives)
                overrules_other = other_position < position and not outputs.isdisjoint(other.gives)
                if reads_from_other or overrules_other:
                    order.add(position, other_position)
            order.add(position)  # A step that follows no other must be listed too.
        try:
            return tuple(steps[position] for position in order.static_order())
        except CycleError as error:
            _, cycle = error.args
            names = dict.fromkeys(steps[position].gives[0] for position in cycle)
            raise InputError(
                f"The formulas of {listing(names)} need each other's results. Give one of them "
                "from the trees' sizes alone."
            ) from error
