"""Notes and errors about the inputs, gathered so that the user gets them all at once."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from standwise.errors import InputError


@dataclass(frozen=True)
class Note:
    """A remark on something that was odd, assumed or left out.

    It has two readers. The client who receives the report sees only the fact. The analyst who runs
    the inventory also sees the advice.

    >>> str(Note("Plot 7 is empty.", "Was it visited?"))
    'Plot 7 is empty. Was it visited?'
    """

    fact: str = ""
    """This is empty if the note is only about how a file was read, and not about the forest."""
    advice: str = ""
    is_caution: bool = False
    """Whether the note bears on the totals, in which case it is shown above them."""

    def __str__(self) -> str:
        return f"{self.fact} {self.advice}".strip()


class ErrorWatch:
    """Tells whether a step added any error, apart from those that were recorded before it.

    >>> findings = Findings(errors=["The plot sheet has no ids."])
    >>> tree_checks = findings.watch_errors()
    >>> tree_checks.has_errors
    False
    >>> findings.errors.append("The tree sheet has no diameters.")
    >>> tree_checks.has_errors
    True
    """

    def __init__(self, findings: "Findings") -> None:
        self._findings, self._earlier_count = findings, len(findings.errors)

    @property
    def has_errors(self) -> bool:
        """Whether an error has been recorded since the watch began."""
        return len(self._findings.errors) > self._earlier_count


@dataclass
class Findings:
    """The errors and notes gathered so far. Errors stop a run, and notes do not."""

    errors: list[str] = field(default_factory=list)
    notes: list[Note] = field(default_factory=list)

    def note(self, *facts: str, advice: str = "") -> None:
        """Add a note for each fact, all with the same advice."""
        self.notes += [Note(fact, advice) for fact in facts]

    def advise(self, *advice: str) -> None:
        """Add notes that only the analyst sees."""
        self.notes += [Note(advice=words) for words in advice]

    def watch_errors(self) -> ErrorWatch:
        """Return a watch that tells whether any error is recorded from now on."""
        return ErrorWatch(self)

    @contextmanager
    def attempt(self) -> Iterator[None]:
        """Record an input error from this block, and go on after the block."""
        try:
            yield
        except InputError as error:
            if str(error) not in self.errors:
                self.errors.append(str(error))

    def raise_errors(self) -> None:
        """Raise one ``InputError`` that lists all the errors, if there are any."""
        if len(self.errors) == 1:
            raise InputError(self.errors[0])
        if self.errors:
            lines = [f"The inputs have {len(self.errors)} problems.", *self.errors]
            raise InputError("\n- ".join(lines))


def listing(items: Iterable[object], limit: int = 12) -> str:
    """Return the first ``limit`` items as text, and say how many more there are.

    >>> listing("abcde", limit=3)
    'a, b, c and 2 more'
    """
    names = [str(item) for item in items]
    more = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + more


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, in the singular or the plural.

    >>> counted(1, "plot"), counted(1200, "tree")
    ('1 plot', '1,200 trees')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
