"""What is wrong or odd in the inputs, gathered so that the user hears it all at once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from standwise.errors import InputError


@dataclass
class Findings:
    """Errors stop a run. Notes say what was odd, assumed or left out."""

    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Record an input error from this block, and go on after the block."""
        try:
            yield
        except InputError as error:
            if str(error) not in self.errors:
                self.errors.append(str(error))

    def raise_errors(self) -> None:
        if len(self.errors) == 1:
            raise InputError(self.errors[0])
        if self.errors:
            lines = [f"The inputs have {len(self.errors)} problems.", *self.errors]
            raise InputError("\n- ".join(lines))


class _Advised(str):
    fact = ""


def advised(fact: str, advice: str) -> str:
    """A note with words for the analyst, which the client's report leaves out.

    >>> note = advised("Plot 7 is empty.", "Was it visited?")
    >>> note, facts_of([note, advised("", "Rename a column."), "Plot 8 is steep."])
    ('Plot 7 is empty. Was it visited?', ['Plot 7 is empty.', 'Plot 8 is steep.'])
    """
    note = _Advised(f"{fact} {advice}".strip())
    note.fact = fact
    return note


def for_analyst(notes: Iterable[str]) -> list[str]:
    """Notes on how a file was read, which say nothing of the forest."""
    return [advised("", note) for note in notes]


def facts_of(notes: Iterable[str]) -> list[str]:
    """The notes as a client reads them."""
    return list(filter(None, (note.fact if isinstance(note, _Advised) else note for note in notes)))


def listing(items: Iterable[object], limit: int = 12) -> str:
    """The first few items, and how many more there are.

    >>> listing("abcde", limit=3)
    'a, b, c and 2 more'
    """
    names = [str(item) for item in items]
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def counted(count: int, noun: str) -> str:
    """A count with its noun.

    >>> counted(1, "plot"), counted(1200, "tree")
    ('1 plot', '1,200 trees')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
