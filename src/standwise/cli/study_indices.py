"""``standwise study indices``."""

from pathlib import Path


def indices(
    *,
    out: Path = Path("study-indices"),
    plots: int = 100,
    trees: int = 50,
    repetitions: int = 20,
    smoothing: int = 3,
    seed: int = 0,
) -> None:
    """Simulate how the diameter index H responds to bin width and to errors.

    Parameters
    ----------
    out
        The folder for the table and the two figures.
    plots
        Plots in each sample.
    trees
        Trees on each plot.
    repetitions
        Samples to average over.
    smoothing
        Bins in the centred moving mean; 1 is no smoothing.
    seed
        Seeds the samples.
    """
    from standwise.workflow.study_indices import study_indices

    curves = study_indices(out, plots, trees, repetitions, smoothing, seed)
    table = curves.pivot(index="bin_cm", columns=["sd_cm", "bias_cm"], values="H")
    table = table.sort_index(axis=1)
    table.columns = [f"({bias:g}, {sd:g})" for sd, bias in table.columns]
    print("H by bin width, for errors in diameters of (bias, standard deviation) cm\n")
    print(table.round(2).reset_index().to_string(index=False, col_space=8))
    print(f"\nThe table and figures are in {out}")
