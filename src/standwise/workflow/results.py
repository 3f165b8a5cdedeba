"""What a command hands back, and its record in ``run.json``."""

import hashlib
import json
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import pandas as pd

from standwise import __version__
from standwise.io.las.catalog import Catalog


@dataclass(frozen=True)
class Results:
    """The tables that were written to ``folder``, by the names of their files."""

    folder: Path
    tables: dict[str, pd.DataFrame] = field(repr=False)
    notes: tuple[str, ...]
    """What was left out, assumed or odd."""

    @property
    def validation(self) -> pd.DataFrame:
        return self.tables["validation"]

    @property
    def totals(self) -> pd.DataFrame:
        return self.tables["totals"]

    @property
    def stands(self) -> pd.DataFrame:
        return self.tables["stands"]

    @property
    def report(self) -> Path:
        return self.folder / "report.html"


class Stopwatch:
    def __init__(self) -> None:
        self.started = datetime.now(UTC)
        self.seconds: dict[str, float] = {}
        self._last = time.perf_counter()

    def lap(self, step: str) -> None:
        """Credit the time since the last lap to this step."""
        now = time.perf_counter()
        self.seconds[step], self._last = round(now - self._last, 3), now


def input_fingerprints(paths: Iterable[Path], catalog: Catalog | None) -> dict[str, str]:
    """The SHA-256 of each file, and the catalog's own fingerprints of its point clouds.

    That of a shapefile or a folder covers all its parts.
    """
    fingerprints = {}
    for path in paths:
        parts = [path]
        if path.is_dir():
            parts = list(path.rglob("*"))
        elif path.suffix.lower() == ".shp":
            parts = [part for part in path.parent.iterdir() if part.stem == path.stem]
        digest = hashlib.sha256()
        for part in sorted(filter(Path.is_file, parts)):
            with part.open("rb") as file:
                hashlib.file_digest(file, lambda: digest)  # noqa: B023
        fingerprints[str(path)] = digest.hexdigest()
    clouds = catalog.files if catalog else ()
    return fingerprints | {str(file.path): file.fingerprint for file in clouds}


def write_record(
    path: Path,
    settings: Mapping[str, Any],
    inputs: Mapping[str, str],
    watch: Stopwatch,
    notes: Iterable[str],
) -> None:
    record = {
        "version": __version__,
        "started": watch.started.isoformat(timespec="seconds"),
        "settings": settings,
        "inputs": inputs,
        "timings": watch.seconds,
        "notes": list(notes),
    }
    path.write_text(json.dumps(record, indent=2, default=str) + "\n", encoding="utf-8")
