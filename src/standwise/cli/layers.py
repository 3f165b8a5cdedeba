"""``standwise layers``."""

from typing import TYPE_CHECKING, Annotated, Any

from cyclopts import Parameter

from standwise.cli import options
from standwise.errors import InputError

if TYPE_CHECKING:
    from standwise.workflow.layers_plots import PlotLayers

MAX_SHOWN_PAIRS = 5


def layers(
    lidar: options.Lidar,
    /,
    *,
    out: options.Out,
    plots: options.Plots = None,
    families: str | None = None,
    candidates: str | None = None,
    figures: bool = True,
    cell: options.Cell = 20,
    reading: options.LidarOptions = options.DEFAULT_LIDAR_OPTIONS,
    canopy: Annotated[bool, Parameter(negative="", show=False)] = False,
    cutoff: options.Cutoff = 1.5,
    ceiling: options.Ceiling = 120,
    computing: options.ComputeOptions = options.DEFAULT_COMPUTE_OPTIONS,
) -> None:
    """Find canopy layers: layers.tif for every cell, or tables and figures for plots.

    Parameters
    ----------
    families
        The pair to mix, as normal,weibull. Without it the default pair is used, and on plots pairs
        are ranked too. The families are normal, logistic, gumbel_left, gumbel_right, lognormal,
        gamma, weibull, inverse_gaussian, exponential, student_t, power_exponential, skew_normal,
        generalised_gamma, ex_gaussian, box_cox_cole_green, johnson_su, sinh_arcsinh, and on plots
        any continuous distribution of scipy.stats.
    candidates
        With plots: distributions of scipy.stats to rank beside those families, as fisk,nakagami.
    figures
        With plots: draw each plot's profile.
    """
    if canopy:
        raise InputError(
            "Canopy layers are found in the returns from within the canopy, and a canopy raster "
            "shows only its top. Give point clouds, or use 'standwise metrics --canopy'."
        )
    settings: dict[str, Any] = {
        "families": options.listed(families),
        "cutoff_m": cutoff,
        **reading.arguments(),
        "ceiling_m": ceiling,
        "compute": computing.compute(),
    }
    if plots is not None:
        from standwise.workflow.layers_plots import plot_layers

        candidate_names = options.listed(candidates)
        _print_summary(
            plot_layers(lidar, plots, out, candidates=candidate_names, figures=figures, **settings)
        )
    elif candidates:
        raise InputError("Families are ranked on plots only. Add --plots, or drop --candidates.")
    else:
        from standwise.workflow.layers import map_layers

        map_layers(lidar, out, cell_m=cell, **settings)


def _print_summary(result: "PlotLayers") -> None:
    """Print how many plots have each number of layers, and the best pairs of families."""
    counts = result.indices["layers"].value_counts()
    two_layers, one_layer, no_layer = (counts.get(layers, 0) for layers in (2, 1, 0))
    understorey, overstorey = result.families
    print(f"Plots with two layers: {two_layers}; with one: {one_layer}; open: {no_layer}.")
    print(f"The mixtures are of {understorey} and {overstorey}.")
    if result.ranking is None:
        return
    table = result.ranking
    is_used = (table["understorey"] == understorey) & (table["overstorey"] == overstorey)
    shown = table[is_used | (table["rank"] <= MAX_SHOWN_PAIRS)]
    columns = ["rank", "understorey", "overstorey", "parameters", "delta_aic"]
    print(f"\nOf {len(table)} pairs ranked by AIC:\n")
    print(shown[columns].to_string(index=False, float_format="{:,.0f}".format))
    print("\nTo use another pair, give it as --families for both the plots and the map.")
