"""The figure of one plot's height profile with its fitted components.

The *profile* is the histogram of the heights of the plot's lidar returns. It is fitted by a mixture
of curves, with one *component* for each canopy layer.
"""

import textwrap
from pathlib import Path

from standwise.report.content import Profile
from standwise.report.style import GREEN, INK, MUTED, ORANGE, new_figure, save_figure, styled

_HISTOGRAM_COLOUR = "#cfd6d0"
_COLOURS = {"understorey": ORANGE, "overstorey": GREEN}


@styled()
def save_profile(
    path: Path, profile: Profile, labels: dict[str, str], caption: str, dividing_height: float
) -> None:
    """Draw a plot's height histogram with its fitted components, and save it at ``path``.

    ``labels`` gives each component's text in the legend, and ``caption`` stands under the title. A
    dashed line marks the dividing height, unless that is 0.
    """
    figure = new_figure(4.6, 4.4)
    # Fixed margins halve the cost of a figure, and a survey has hundreds.
    figure.set_layout_engine("none")
    axes = figure.add_axes((0.13, 0.25, 0.83, 0.62))
    heights = profile.heights
    for layer in reversed(profile.layers):
        axes.plot(100 * profile.layers[layer], heights, color=_COLOURS[layer], label=labels[layer])
    if profile.layers:
        mixture = 100 * sum(profile.layers.values())
        axes.plot(mixture, heights, color=INK, linewidth=0.7, label="Mixture")
    axes.fill_betweenx(
        heights,
        100 * profile.density,
        step="mid",
        color=_HISTOGRAM_COLOUR,
        linewidth=0,
        label="Returns",
    )
    if dividing_height > 0:
        axes.axhline(dividing_height, color=MUTED, linewidth=0.8, linestyle="--")
    axes.set(xlabel="Canopy returns per metre (%)", ylabel="Height (m)")
    axes.set(xlim=(0, None), ylim=(0, 1.03 * heights.max()))
    title_lines = textwrap.wrap(f"Plot {profile.plot_id}", 44, max_lines=1, placeholder="…")
    figure.text(0.13, 0.95, title_lines[0], fontsize=11, weight="bold")
    figure.text(0.13, 0.9, caption, color=MUTED)
    figure.legend(loc="lower left", bbox_to_anchor=(0.02, 0), ncols=2, columnspacing=1.2)
    save_figure(figure, path)
