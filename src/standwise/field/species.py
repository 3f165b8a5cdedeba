"""The one record of a species, which serves equations, groups, labels and FVS."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Species:
    """A species of the tree sheet, with all that is known of it."""

    code: str
    """As the sheet has it, and as the delivered tables do."""
    keys: tuple[str, ...]
    """The words by which a table or a group can name it, from the most particular down."""
    label: str
    """What the report calls it."""
    wood: str | None = None
    """``softwood`` or ``hardwood``, if its name tells."""
    fia_number: int | None = None
    """Of the species whose equations it takes: itself, unless the project names another."""
    kind: str | None = None
    """Which of its own few species a set of equations takes it for."""
    fvs_code: str | None = None
    """What to give FVS in place of ``code``, if anything."""
    groups: tuple[str, ...] = ()
    """The project's groups that list it, under any of its names."""
