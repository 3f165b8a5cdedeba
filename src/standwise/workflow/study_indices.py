"""The ``study indices`` command: simulate the diameter indices, and write the results."""

from pathlib import Path

import pandas as pd

from standwise.io.outputs import write_tables
from standwise.io.staging import staged
from standwise.report.study_indices import curves_figure, examples_figure
from standwise.report.style import save_figure
from standwise.simulate.indices import index_curves, index_examples


def study_indices(
    out: str | Path,
    plots: int = 100,
    trees: int = 50,
    repetitions: int = 20,
    smoothing: int = 3,
    seed: int = 0,
) -> pd.DataFrame:
    """Simulate how the indices H and I respond to bin width and to errors in diameters.

    The results are written as ``indices.csv``, ``indices_bin_width.png`` and
    ``indices_examples.png``.

    Parameters
    ----------
    out
        The folder to write to.
    plots, trees
        The number of plots, and the number of trees on each.
    repetitions
        How many populations are simulated.
    smoothing
        The number of bins in the moving mean that smooths each diameter density.
    seed
        The seed of the random numbers.

    Returns
    -------
    pandas.DataFrame
        H and I for each kind of error and each bin width.
    """
    replaces = ["indices.csv", "indices_bin_width.png", "indices_examples.png"]
    with staged(Path(out), "study-indices", replaces=replaces) as folder:
        curves = index_curves(plots, trees, repetitions, smoothing, seed)
        examples = index_examples(plots, trees, smoothing, seed)
        write_tables(folder, {"indices": curves})
        save_figure(curves_figure(curves), folder / "indices_bin_width.png")
        save_figure(examples_figure(examples), folder / "indices_examples.png")
    return curves
