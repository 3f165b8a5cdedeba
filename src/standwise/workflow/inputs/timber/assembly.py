"""The steps of a project's quantities, while they are being put together."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from graphlib import CycleError, TopologicalSorter

import pandas as pd

from standwise.errors import InputError
from standwise.field.timber.quantities import Quantities, Step
from standwise.field.timber.stems import Taper
from standwise.io.sheets.names import toml_text
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, listing
from standwise.project.field import TreeSettings
from standwise.workflow.inputs.timber.records import folded
from standwise.workflow.inputs.timber.species import SheetSpecies


@dataclass
class Assembly:
    settings: TreeSettings
    sheet: Sheet
    trees: pd.DataFrame
    """It gains the columns that the steps read."""
    species: SheetSpecies
    findings: Findings
    place: tuple[float, float] | None = None
    """The plots' longitude and latitude, if known."""
    steps: list[Step] = field(default_factory=list)
    """Of those that give the same column, the later overrules."""
    sources: list[str] = field(default_factory=list)
    taper: Taper | None = None

    @property
    def columns(self) -> set[str]:
        return {column for step in self.steps for column in step.gives}

    def add(self, step: Step, source: str = "") -> None:
        self.steps.append(step)
        self.sources += filter(None, [source])

    def ask_about_species(
        self, unknown: list[str], cure: str, code: str, stand_in: str | None = None
    ) -> None:
        """Record that the set lacks some species, with the line to write for the one ``code``."""
        self.findings.errors.append(
            f"{self.sheet.name}: the {self.settings.equations} equations have no species "
            f"{listing(unknown, 40)}. Say in [trees] what each is, by {cure}: "
            f'species = {{ {toml_text(code)} = "{stand_in or "..."}" }}. For one that only borrows '
            f'the equations of another, write {toml_text(code)} = {{ like = "..." }}.'
        )

    def note_readings(self, taken: Mapping[str, str]) -> None:
        """Note how each code was read, since a crew's code may be another species' symbol."""
        if told := [
            f"{code} as {own}" for code, own in taken.items() if folded(code) != folded(own)
        ]:
            self.findings.advise(f"The equations take {listing(told, 60)}.")

    def finish(self) -> Quantities:
        steps = self.steps
        order = TopologicalSorter[int]()
        for later, step in enumerate(steps):
            own, read = set(step.gives), set(step.reads) - set(step.gives)
            for other, giver in enumerate(steps):
                if read & set(giver.gives) or (other < later and own & set(giver.gives)):
                    order.add(later, other)
            order.add(later)
        try:
            ordered = tuple(steps[position] for position in order.static_order())
        except CycleError as error:
            names = dict.fromkeys(steps[position].gives[0] for position in error.args[1])
            raise InputError(
                f"The formulas of {listing(names)} need each other's results. Give one of them "
                "from the trees' sizes alone."
            ) from error
        caveat = ["The errors leave out those of the equations themselves."] * bool(steps)
        return Quantities(
            self.species.names, ordered, (*self.sources, *caveat), self.species.records
        )
