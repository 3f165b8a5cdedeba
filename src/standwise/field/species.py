"""The one record of a species, which serves equations, groups, labels and FVS."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Species:
    """A species of the tree sheet, with all that is known of it."""

    code: str
    """The code as it stands in the tree sheet and in the delivered tables."""
    keys: tuple[str, ...]
    """The words by which a table or a group can name the species, the most specific first."""
    label: str
    """The name of the species in the report."""
    wood: str | None = None
    """``softwood`` or ``hardwood``, if its name tells."""
    fia_number: int | None = None
    """The species whose equations it takes, as numbered by the US Forest Inventory and Analysis
    (FIA). That is the species itself, unless the project names another."""
    kind: str | None = None
    """In a set of equations for only a few species, the one that it counts as, such as birch."""
    fvs_code: str | None = None
    """The code to give the Forest Vegetation Simulator, if ``code`` will not do."""
    groups: tuple[str, ...] = ()
    """The project's groups that list it, under any of its names."""
