"""The result of ``standwise check`` as text for the terminal."""

import textwrap

from standwise.notes import counted, listing
from standwise.workflow.check import Audit, Facts

LABEL_WIDTH = 8
"""Each line starts with a label, such as "Plots" or "Error", in a column of this width."""


def describe_audit(audit: Audit, width: int = 100) -> str:
    """Return the facts, notes and errors as text. Errors come last, so that they stay in view."""
    lines = _fact_lines(audit)
    lines += [("Note", note) for note in audit.notes if note not in audit.cautions]
    lines += [("Caution", caution) for caution in audit.cautions]
    lines += [("Error", error) for error in audit.errors]
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent=" " * LABEL_WIDTH, break_long_words=False, break_on_hyphens=False
    )
    verdict = "Ready to run." if audit.ok else f"Not ready: {counted(len(audit.errors), 'error')}."
    return "\n".join(
        [*(wrapper.fill(f"{label:{LABEL_WIDTH}}{text}") for label, text in lines), "", verdict]
    )


def _fact_lines(audit: Audit) -> list[tuple[str, str]]:
    """Return a label and a text for each input, and for how each attribute is read."""
    describers = {
        "lidar": lambda facts: facts["description"],
        "earlier": lambda facts: facts["description"],
        "plots": _describe_plots,
        "trees": _describe_trees,
        "stands": _describe_stands,
        "dates": lambda facts: _describe_dates(facts, has_lidar="lidar" in audit.facts),
        "model": _describe_model,
    }
    lines = [
        (name.capitalize(), describers[name](facts))
        for name, facts in audit.facts.items()
        if name in describers
    ]
    rasters = audit.facts.get("covariates", {})
    # Covariates come before the last line, which is that of the model if there are no errors.
    raster_lines = [("Raster", _describe_covariate(name, facts)) for name, facts in rasters.items()]
    lines = [*lines[:-1], *raster_lines, *lines[-1:]]
    meanings = audit.facts.get("model", {}).get("read_as", {})
    lines += [("", _describe_attribute(name, facts)) for name, facts in meanings.items()]
    return lines


def _describe_covariate(name: str, facts: Facts) -> str:
    """Return a sentence on a covariate's CRS and columns, and on how many plots have values."""
    return (
        f"{name}, a covariate in {facts['crs']}, with values on "
        f"{counted(facts['on_plots'], 'plot')}: {listing(facts['columns'])}."
    )


def _describe_plots(facts: Facts) -> str:
    """Return a sentence on the plots' number and size, and on how many have a known place."""
    text = counted(facts["count"], "plot")
    if "median_area_m2" in facts:
        text += f" with a median area of {facts['median_area_m2']:,.0f} m²"
    if "on_lidar" in facts:
        return f"{text}; {facts['on_lidar']:,} wholly on the lidar."
    return f"{text}; {facts['with_coordinates']:,} with coordinates."


def _describe_trees(facts: Facts) -> str:
    """Return sentences on the trees' number, sizes and species, and on the plots' means."""
    means = [
        f"{name} {mean:,} {facts['units'][name]}" for name, mean in facts["plot_means"].items()
    ]
    thinnest_cm, thickest_cm = facts["dbh_cm"]
    return (
        f"{facts['live']:,} live and {facts['dead']:,} dead, of {thinnest_cm} to "
        f"{thickest_cm} cm, {facts['measured_heights']:,} with a height. Species: "
        f"{listing(facts['species'], 8)}. Means of the plots: {', '.join(means)}."
    )


def _describe_stands(facts: Facts) -> str:
    """Return a sentence on the stands' number and area."""
    text = f"{counted(facts['count'], 'stand')} of {facts['area_ha']:,.1f} ha"
    if "on_lidar_ha" in facts:
        text += f"; {facts['on_lidar_ha']:,.1f} ha on the lidar"
    return f"{text}."


def _describe_dates(facts: Facts, has_lidar: bool) -> str:
    """Return sentences on the year and the dates, and on how to give those that are unknown."""
    sections = [] if facts["field_dates"] else ["[plots]"]
    sections += ["[lidar]"] if has_lidar and not facts["lidar_dates"] else []
    cure = f" Set date in {' and in '.join(sections)}." if sections else ""
    growth = f" {facts['growth']['description']}" if "growth" in facts else ""
    return facts["description"] + cure + growth


def _describe_attribute(name: str, facts: Facts) -> str:
    """Return a sentence on how an attribute is understood, and where its values come from."""
    kinds = {"size": "a size of the trees", "amount": "an amount, with totals", None: "a number"}
    unit = f" ({facts['unit']})" if facts["unit"] else ""
    return f"{name}: {facts['label']}{unit}, {kinds[facts['kind']]}, from the {facts['source']}."


def _describe_model(facts: Facts) -> str:
    """Return a sentence on the method, its attributes and its predictors."""
    predictors = listing(facts["predictors"] or ["its default predictors"])
    return f"{facts['method']}, for {listing(facts['attributes'])}, from {predictors}."
