"""A place for the pieces of a long job: checkpoint files in a folder, or else memory.

A *piece* is the result of one task, as named arrays. ``checkpoints`` describes the files.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from standwise.io.arrays import load_arrays
from standwise.io.checkpoints import Arrays, is_intact, save_checkpoint


@dataclass(frozen=True)
class Piece:
    """The finished arrays of one task. If they are in a file, this is cheap to send anywhere."""

    name: str
    """The piece's name, which holds a digest of all that the arrays depend on."""
    content: Path | tuple[Arrays, Any]

    def load(self) -> tuple[Arrays, Any]:
        """Return the arrays, which must not be changed, and the facts that were kept with them."""
        return load_arrays(self.content) if isinstance(self.content, Path) else self.content

    @property
    def arrays(self) -> Arrays:
        """The arrays without the facts. They must not be changed."""
        arrays, _ = self.load()
        return arrays


@dataclass(frozen=True)
class Workspace:
    """Keeps pieces in a folder, so that memory stays bounded and a stopped job resumes.

    Without a folder the pieces stay in memory, and nothing is written.
    """

    folder: Path | None = None

    def subfolder(self, name: str) -> "Workspace":
        """Return a workspace within this one, for the pieces of another model."""
        if self.folder is None:
            return self
        (self.folder / name).mkdir(exist_ok=True)
        return Workspace(self.folder / name)

    def piece(self, name: str, make: Callable[[], tuple[Arrays, Any]]) -> Piece:
        """Return the piece with this name, and make it only if no intact checkpoint holds it.

        ``make`` returns named arrays, and any facts that JSON can hold.
        """
        if self.folder is None:
            return Piece(name, make())
        path = self.folder / name
        if not is_intact(path):
            save_checkpoint(path, *make())
        return Piece(name, path)


IN_MEMORY = Workspace()
