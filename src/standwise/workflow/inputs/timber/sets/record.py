"""What a named set of equations consists of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from standwise.field.timber.stems import STUMP_M
from standwise.io.sheets.layout import Spellings
from standwise.io.sheets.sheet import Sheet
from standwise.project.field import TreeSettings
from standwise.project.products import Products
from standwise.workflow.inputs.timber.assembly import Assembly
from standwise.workflow.inputs.timber.flora import Flora


@dataclass(frozen=True)
class EquationSet:
    """All that the program knows of one set of equations. The defaults are those of no set."""

    name: str = ""
    """The value of ``equations`` in ``[trees]``."""
    add: Callable[[Assembly], None] = lambda assembly: None
    """Adds its steps and any taper to an assembly, and asks about what it lacks."""
    outline: str = "POLYGON EMPTY"
    """Where ``init`` suggests it: WKT in degrees, good to some tens of kilometres."""
    columns: Mapping[str, Spellings] = field(default_factory=dict)
    """The further columns of the tree sheet that it reads."""
    products: Products = field(default_factory=dict)
    """What is cut if the project lists no products."""
    stump_m: float = STUMP_M
    kinds: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """If it has equations for only a few species: each of them, with its other names."""
    flora: Callable[[TreeSettings, Sheet], Flora] = lambda settings, sheet: Flora()
    """Gives the trees among which the sheet's names and codes are looked up."""
    offers: Callable[[float, float], Mapping[str, str]] = lambda longitude, latitude: {}
    """Gives the further lines that ``init`` offers for a place, each with its comment."""
