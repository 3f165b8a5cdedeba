"""The figures of the simulation study of the diameter index H.

H is the share of the variation in the plots' diameter distributions that predictions explain. The
study makes its predictions by adding errors of a known bias and standard deviation (sd) to the
trees' diameters.
"""

from collections.abc import Sequence

import pandas as pd
from matplotlib.figure import Figure

from standwise.report.style import FAINT, GREEN, GREY, ORANGE, new_figure, styled
from standwise.simulate.indices import Example


@styled()
def curves_figure(curves: pd.DataFrame) -> Figure:
    """Draw H against bin width, with a line for each kind of error."""
    figure = new_figure(7, 4)
    axes = figure.subplots()
    axes.axhline(0, color=GREY, linewidth=0.8)
    for (sd, bias), curve in curves.groupby(["sd_cm", "bias_cm"]):
        width, h, h_sd = curve["bin_cm"], curve["H"], curve["H_sd"]
        (line,) = axes.plot(width, h, marker="o", markersize=3, label=f"bias {bias:g}, sd {sd:g}")
        axes.fill_between(width, h - h_sd, h + h_sd, color=line.get_color(), alpha=0.15, lw=0)
    axes.set(xlabel="Bin width (cm)", ylabel="H", xlim=(0, None), ylim=(None, 1))
    axes.set_title("H against bin width; bands are one standard deviation among repetitions")
    axes.grid(axis="y")
    axes.legend(title="Error in diameters (cm)", loc="lower right", ncols=2)
    return figure


@styled()
def examples_figure(examples: Sequence[Example]) -> Figure:
    """Draw the observed and predicted densities of a typical plot at each level of error."""
    figure = new_figure(7.5, 4.6)
    panels = figure.subplots(2, 3, sharex=True, sharey=True)
    for axes, example in zip(panels.flat, examples, strict=True):
        densities = example.densities
        axes.fill_between(
            densities.index, densities["mean"], color=FAINT, label="Mean of all plots"
        )
        axes.plot(densities["observed"], color=GREEN, label="Observed")
        axes.plot(densities["predicted"], color=ORANGE, linestyle="--", label="Predicted")
        axes.set_title(f"H = {example.h:.2f}".replace("-", "−"), fontweight="bold")
        axes.set_title(f"bias {example.bias_cm:g}, sd {example.sd_cm:g} cm", loc="right", size=8)
    panels[0, 0].set(xlim=(0, 40), ylim=(0, None))
    panels[1, 1].set_xlabel("Diameter (cm)")
    figure.supylabel("Share of the plot's trees in the bin", size=9)
    figure.suptitle("What H looks like: the plot with the median error, at six levels of error")
    figure.legend(*panels[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
