"""The look that all figures share.

Figures use matplotlib's object API, so nothing is left behind in pyplot. Matplotlib reads its
settings while a figure is built and again while it is saved, so both happen inside ``styled()``.
"""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import matplotlib
from matplotlib.figure import Figure

INK = "#1f2a24"
MUTED = "#5f6b64"
FAINT = "#e2e6e1"
GREEN = "#2f6b4f"
ORANGE = "#c8702a"
BLUE = "#3b78a8"
GREY = "#9aa39d"
PALETTE = (GREEN, ORANGE, BLUE, "#d9b44a", "#8b5e9e", "#7fbfb0", "#a8453c", "#6b5540")
"""Colours for categories, in order. ``GREY`` is for "other" and for baselines."""

_SETTINGS: dict[Any, Any] = {
    # A species or plot named "$x$" is a name, not a formula.
    "text.parse_math": False,
    "text.color": INK,
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.labelcolor": INK,
    "axes.edgecolor": GREY,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "axes.prop_cycle": f"cycler(color={list(PALETTE)})",
    "grid.color": FAINT,
    "xtick.color": GREY,
    "ytick.color": GREY,
    "xtick.labelcolor": MUTED,
    "ytick.labelcolor": MUTED,
    "lines.linewidth": 1.6,
    "legend.frameon": False,
    "savefig.dpi": 160,
    "svg.fonttype": "none",
    "svg.hashsalt": "standwise",
}


@contextmanager
def styled() -> Iterator[None]:
    """Apply the shared look, whatever the user's own matplotlib settings. Also a decorator."""
    with matplotlib.rc_context(), warnings.catch_warnings():
        matplotlib.rcdefaults()
        matplotlib.rcParams.update(_SETTINGS)
        warnings.filterwarnings("ignore", message="Glyph .* missing from")
        warnings.filterwarnings("ignore", message="Matplotlib currently does not support")
        yield


def new_figure(width: float = 7.0, height: float = 4.0) -> Figure:
    """Return an empty figure of this size in inches, which lays out its own panels."""
    return Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: Figure, path: str | Path) -> None:
    """Write a figure to a file, in the look that all Standwise figures share.

    Parameters
    ----------
    figure
        A matplotlib figure, such as that of ``variogram_figure``.
    path
        The file to write. Its suffix chooses the format, such as ``.png``, ``.svg`` or ``.pdf``.
    """
    with styled():
        figure.savefig(path)
