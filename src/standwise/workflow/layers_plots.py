"""The ``layers`` command for plots: indices, fitted mixtures, ranked families and figures.

A plot's *profile* is the distribution of its canopy returns' heights. It is fitted by a mixture of
two components, one for each layer, and a *family* is the kind of distribution that a component has,
such as the normal or the Weibull. The method is in ``lidar/layers``.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from standwise.execution import Compute
from standwise.io.files import Paths
from standwise.io.las.catalog import CEILING_M
from standwise.io.las.classes import Classes
from standwise.io.outputs import numbered_stems, write_tables
from standwise.io.staging import staged
from standwise.lidar.layers import DEFAULT_PAIR, FAMILIES, find_family, find_pair, layer_indices
from standwise.lidar.layers.elimination import rank_pairs
from standwise.lidar.metrics import MetricOptions
from standwise.notes import Findings, Note
from standwise.progress import announce, tell_notes, track
from standwise.report.content import Profile
from standwise.units import LAYERS
from standwise.workflow.layers_tables import plot_layer_fits
from standwise.workflow.measure import open_lidar, plot_returns, plots_on


@dataclass(frozen=True)
class PlotLayers:
    """The canopy layers of a set of plots.

    ``indices``, ``fits`` and ``ranking`` are the tables of ``plot_layers.csv``, ``plot_fits.csv``
    and ``family_ranking.csv``. ``families`` names the pair that was fitted.
    """

    families: tuple[str, str]
    indices: pd.DataFrame
    fits: pd.DataFrame
    ranking: pd.DataFrame | None


def plot_layers(
    lidar: Paths,
    plots: str | Path,
    out: str | Path,
    *,
    families: Sequence[str] | None = None,
    candidates: Sequence[str] = (),
    figures: bool = True,
    cutoff_m: float = 1.5,
    crs: str | None = None,
    heights: str = "elevation",
    ground: Paths = "auto",
    classes: Classes | None = None,
    ceiling_m: float = CEILING_M,
    within: str | Path | None = None,
    compute: Compute | None = None,
) -> PlotLayers:
    """Fit a mixture to each plot's height profile, and write the tables and figures.

    The fits use ``families``, or else the default pair, whatever the ranking says. They therefore
    match a map that is made with the same settings.

    Parameters
    ----------
    lidar
        Point clouds: files, folders, patterns or addresses.
    plots
        The plot sheet.
    out
        The folder to write to.
    families
        The names of the two distribution families to mix. Without them the default pair is used,
        and pairs of families are also ranked.
    candidates
        Distributions of ``scipy.stats`` to rank beside the compiled families. Giving any turns the
        ranking on.
    figures
        Whether to draw each plot's profile.
    cutoff_m
        Returns above this height are canopy returns.
    crs, heights, ground, classes, ceiling_m
        How the lidar is read, as in ``measure_lidar``.
    within
        As in ``map_layers``. It leaves out no plot, since plots are measured wherever they lie.
    compute
        Where the work runs.

    Returns
    -------
    PlotLayers
        The tables that were written.
    """
    family_names = find_pair(families or DEFAULT_PAIR).names
    families_to_rank = [*FAMILIES, *(find_family(name).name for name in candidates)]
    cutoff_m = MetricOptions(cutoff_m).cutoff_m  # This refuses a cutoff that cannot serve.
    out = Path(out)
    catalog = open_lidar(
        lidar, crs, heights, ceiling_m, ground=ground, classes=classes, within=within
    )
    tell_notes(catalog.notes)
    sheet = plots_on(catalog, plots, crs)
    replaces = ["plot_layers.csv", "plot_fits.csv"]
    wants_ranking = bool(candidates) or not families
    if wants_ranking:
        replaces.append("family_ranking.csv")
    if figures:
        replaces.append("profiles/[0-9]*_*.png")
    with staged(out, "plot-layers", [Path(plots)], replaces) as folder:
        findings = Findings()
        returns, status = plot_returns(catalog, sheet, (), compute or Compute(), findings=findings)
        indices = pd.DataFrame(layer_indices(returns, cutoff_m, family_names), status.index)
        indices = indices.astype({"layers": "Int64"})
        indices.insert(0, "status", status)
        fits, profiles = plot_layer_fits(returns, status.index, cutoff_m, family_names, status)
        ranking = None
        if wants_ranking and (fits["status"] == "ok").any():
            ranking = rank_pairs(returns, cutoff_m, families_to_rank, family_names)
        result = PlotLayers(family_names, indices, fits, ranking)
        _write_tables(folder, result)
        if figures:
            _draw_profiles(folder / "profiles", profiles, result)
    tell_notes([*findings.notes, *_fit_notes(fits)])
    announce(f"Wrote the plots' layers to {out}")
    return result


def _write_tables(folder: Path, result: PlotLayers) -> None:
    """Write the indices, the fits and any ranking as CSV files."""
    tables = {"plot_layers": result.indices, "plot_fits": result.fits}
    write_tables(folder, {name: table.reset_index() for name, table in tables.items()})
    if result.ranking is not None:
        write_tables(folder, {"family_ranking": result.ranking.round(2)})


def _draw_profiles(folder: Path, profiles: list[Profile], result: PlotLayers) -> None:
    """Save a figure of each plot's profile and fitted components in the folder."""
    from standwise.report.layer_profile import save_profile

    folder.mkdir()
    file_stems = numbered_stems(result.fits.index)
    for profile in track(profiles, "Drawing profiles", len(profiles)):
        indices, fit = result.indices.loc[profile.plot_id], result.fits.loc[profile.plot_id]
        is_divided = indices["layers"] == 2
        two_layer_caption = f"Two layers, divided at {indices['dividing_height']:.1f} m"
        titles = map(str.capitalize, LAYERS) if is_divided else ("Lower part", "Upper part")
        labels = {
            layer: f"{title}: {fit[f'{layer}_family']}, {fit[f'{layer}_weight']:.0%}"
            for layer, title in zip(LAYERS, titles, strict=True)
        }
        path = folder / f"{file_stems[profile.plot_id]}.png"
        save_profile(
            path,
            profile,
            labels,
            two_layer_caption if is_divided else "One layer",
            indices["dividing_height"],
        )


def _fit_notes(fits: pd.DataFrame) -> list[Note]:
    """Return notes that count the unfitted plots, the unconverged fits and the outliers."""
    unfitted = fits["status"][fits["status"] != "ok"].value_counts()
    counts = {
        **{f"Plots with the status '{status}'": count for status, count in unfitted.items()},
        "Plots whose fit did not converge": (~fits["converged"]).sum(),
        "Stray high returns left out of the fits": fits["strays"].sum(),
    }
    return [Note(f"{subject}: {count}.") for subject, count in counts.items() if count]
