"""The result of ``standwise check`` as text for the terminal."""

import textwrap

from standwise.notes import counted, listing
from standwise.workflow.check import Audit, Facts


def describe_audit(audit: Audit, width: int = 100) -> str:
    """Return the facts, notes and errors as text. Errors come last, so that they stay in view."""
    describers = {
        "lidar": lambda facts: facts["description"],
        "plots": _describe_plots,
        "trees": _describe_trees,
        "stands": _describe_stands,
        "model": _describe_model,
    }
    lines = [
        (name.capitalize(), describers[name](facts))
        for name, facts in audit.facts.items()
        if name in describers
    ]
    rasters = audit.facts.get("covariates", {})
    # Covariates come before the last line, which is that of the model if there are no errors.
    lines[-1:-1] = [("Raster", _describe_covariate(name, facts)) for name, facts in rasters.items()]
    meanings = audit.facts.get("model", {}).get("read_as", {})
    lines += [("", _describe_attribute(name, facts)) for name, facts in meanings.items()]
    lines += [("Note", note) for note in audit.notes]
    lines += [("Error", error) for error in audit.errors]
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent=" " * 8, break_long_words=False, break_on_hyphens=False
    )
    verdict = "Ready to run." if audit.ok else f"Not ready: {counted(len(audit.errors), 'error')}."
    return "\n".join([*(wrapper.fill(f"{label:8}{text}") for label, text in lines), "", verdict])


def _describe_covariate(name: str, facts: Facts) -> str:
    return (
        f"{name}, a covariate in {facts['crs']}, with values on "
        f"{counted(facts['on_plots'], 'plot')}: {listing(facts['columns'])}."
    )


def _describe_plots(facts: Facts) -> str:
    text = counted(facts["count"], "plot")
    if "median_area_m2" in facts:
        text += f" with a median area of {facts['median_area_m2']:,.0f} m²"
    if "on_lidar" in facts:
        return f"{text}; {facts['on_lidar']:,} wholly on the lidar."
    return f"{text}; {facts['with_coordinates']:,} with coordinates."


def _describe_trees(facts: Facts) -> str:
    means = [
        f"{name} {mean:,} {facts['units'][name]}" for name, mean in facts["plot_means"].items()
    ]
    return (
        f"{facts['live']:,} live and {facts['dead']:,} dead, of {facts['dbh_cm'][0]} to "
        f"{facts['dbh_cm'][1]} cm, {facts['measured_heights']:,} with a height. Species: "
        f"{listing(facts['species'], 8)}. Means of the plots: {', '.join(means)}."
    )


def _describe_stands(facts: Facts) -> str:
    text = f"{counted(facts['count'], 'stand')} of {facts['area_ha']:,.1f} ha"
    if "on_lidar_ha" in facts:
        text += f"; {facts['on_lidar_ha']:,.1f} ha on the lidar"
    return f"{text}."


def _describe_attribute(name: str, facts: Facts) -> str:
    kinds = {"size": "a size of the trees", "amount": "an amount, with totals", None: "a number"}
    unit = f" ({facts['unit']})" if facts["unit"] else ""
    return f"{name}: {facts['label']}{unit}, {kinds[facts['kind']]}, from the {facts['source']}."


def _describe_model(facts: Facts) -> str:
    predictors = listing(facts["predictors"] or ["its default predictors"])
    return f"{facts['method']}, for {listing(facts['attributes'])}, from {predictors}."
