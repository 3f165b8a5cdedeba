"""What is wrong or odd in the inputs, gathered so that the user hears it all at once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from standwise.errors import InputError


@dataclass(frozen=True)
class Note:
    """Something odd, assumed or left out. The client reads the fact, the analyst the advice too.

    >>> str(Note("Plot 7 is empty.", "Was it visited?"))
    'Plot 7 is empty. Was it visited?'
    """

    fact: str = ""
    """Empty where the note is on how a file was read, and says nothing of the forest."""
    advice: str = ""
    is_caution: bool = False
    """It bears on the totals, and so stands above them."""

    def __str__(self) -> str:
        return f"{self.fact} {self.advice}".strip()


@dataclass
class Findings:
    """Errors stop a run. Notes say what was odd, assumed or left out."""

    errors: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def note(self, *facts: str, advice: str = "") -> None:
        self.notes += [Note(fact, advice) for fact in facts]

    def advise(self, *advice: str) -> None:
        """Notes for the analyst alone."""
        self.notes += [Note(advice=words) for words in advice]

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
