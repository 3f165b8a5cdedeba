"""The set ``finland``: volume and taper by Laasasenaho (1982).

It has equations for three *kinds* of tree: pine, spruce and birch. Every species of the sheet must
count as one of them.

``record.py`` explains the fields of an ``EquationSet``, and the words *step* and *assembly*.
"""

import pandas as pd

from standwise.field.species import Species
from standwise.field.timber.finland import MIN_STUMP_M, SPECIES, FinnishEquations
from standwise.workflow.inputs.timber.assembly import Assembly
from standwise.workflow.inputs.timber.particulars import by_species, particulars
from standwise.workflow.inputs.timber.sets.record import EquationSet

_OTHER_NAMES = {
    "pine": "Pinus sylvestris, 130, mänty, tall, furu",
    "spruce": "Picea abies, 91, kuusi, gran",
    "birch": "Betula, Betula pendula, Betula pubescens, BEPE, BEPU, koivu, rauduskoivu, "
    "hieskoivu, björk, bjørk",
}


def _add(assembly: Assembly) -> None:
    """Add the step for volume and the taper model, and ask about species that they lack."""
    species = assembly.species
    kinds = {record.code: record.kind for record in species.records}
    if unknown := species.live_among(kind is None for kind in kinds.values()):
        first = species.records[species.names.get_loc(unknown[0])]
        assembly.ask_about_species(unknown, "pine, spruce or birch", first.code, _stand_in(first))
    assembly.note_readings({code: kind for code, kind in kinds.items() if kind})
    # A species that is none of the three has the position -1, as the equations expect.
    positions = pd.Index(SPECIES).get_indexer(list(kinds.values()))
    equations = FinnishEquations(positions)
    assembly.taper = equations
    source = "Volume (over bark) and taper are by Laasasenaho (1982)."
    assembly.add(equations, source)
    for gives, (formula, table) in equations.coefficients().items():
        rows = by_species(species.names, table)
        assembly.particulars.append(particulars([gives], source, formula, rows))


def _stand_in(record: Species) -> str | None:
    """Return birch for a broadleaved tree. Between pine and spruce, the user must choose."""
    return "birch" if record.wood == "hardwood" else None


FINLAND = EquationSet(
    name="finland",
    add=_add,
    outline="POLYGON ((19.4 59.9, 23 59.7, 27.8 60.4, 31.6 62.9, 29.6 65, 30.1 67.7, 28.5 68.3, "
    "29.3 69.5, 27.9 70.1, 25.8 69.7, 24.9 68.6, 20.6 69.1, 23.5 67.9, 24.1 65.8, 20.6 63.2, "
    "19.4 59.9))",
    stump_m=MIN_STUMP_M,
    kinds={kind: tuple(names.split(", ")) for kind, names in _OTHER_NAMES.items()},
)
