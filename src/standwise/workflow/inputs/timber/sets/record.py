"""What a named set of equations consists of.

``finland.py`` is a short example of a set, and ``us.py`` uses most of the fields.

- A *step* computes columns of the tree table, such as the volume, from other columns.
- An ``Assembly`` (``timber/assembly.py``) collects a project's steps. It also holds the tree sheet
  and the ``[trees]`` settings, from which a set makes its own steps.
- A *taper* model gives the diameter along the stem, which is needed to cut it into products.
- A ``Flora`` (``timber/flora.py``) knows which trees grow in a region, and so which species a code
  such as ``DF`` means there.
"""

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
    """Adds the set's steps and any taper model to an assembly.

    It also records an error for any input that the equations lack, such as an unknown species.
    """
    add_roots: Callable[[Assembly], None] = lambda assembly: None
    """Adds a step that gives the roots' biomass, if the set has an equation for that."""
    outline: str = "POLYGON EMPTY"
    """The region where ``init`` suggests the set, as WKT in degrees, good to some tens of km."""
    columns: Mapping[str, Spellings] = field(default_factory=dict)
    """The further columns of the tree sheet that the set reads, each with its possible headers."""
    products: Products = field(default_factory=dict)
    """What is cut if the project lists no products."""
    stump_m: float = STUMP_M
    """The height of the stump, if ``[trees]`` gives none."""
    kinds: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """The species of a set that has only a few, each with its other names.

    In ``finland``, the kind "spruce" is also called "Picea abies", "kuusi" and "gran".
    """
    flora: Callable[[TreeSettings, Sheet], Flora] = lambda settings, sheet: Flora()
    """Returns the flora in which the sheet's names and codes of species are looked up."""
    offers: Callable[[float, float], Mapping[str, str]] = lambda longitude, latitude: {}
    """Returns further lines that ``init`` offers for a longitude and latitude, with comments.

    The set ``us`` offers the likeliest ecodivision, as in ``region = "M240"``.
    """
