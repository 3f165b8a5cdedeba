"""``standwise demo``."""

from pathlib import Path

from standwise.cli import options


def demo(
    folder: Path = Path("standwise-demo"),
    /,
    *,
    area: float = 60,
    stands: int = 30,
    plots: int = 75,
    density: float = 2,
    seed: int = 0,
    change: bool = False,
    computing: options.ComputeOptions = options.DEFAULT_COMPUTE_OPTIONS,
) -> None:
    """Simulate a forest, run the inventory on its files, and compare with the truth.

    Parameters
    ----------
    folder
        Where to write the input files and the results.
    area
        The forest's area in hectares.
    stands
        The number of stands.
    plots
        The number of field plots.
    density
        Laser pulses per square metre.
    seed
        Another seed grows another forest.
    change
        Let the forest grow and be cut for six years between two flights, and estimate the change.
    """
    with computing.started() as compute:
        from standwise.workflow import demo as workflow

        forest = {"area_ha": area, "stands": stands, "plots": plots, "pulse_density": density}
        finished = workflow.demo(folder, compute, change=change, **forest, seed=seed)
    print(workflow.comparison(finished))
