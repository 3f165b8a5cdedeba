"""An audit in words."""

import textwrap

from standwise.notes import counted, listing
from standwise.workflow.check import Audit, Facts


def describe_audit(audit: Audit, width: int = 100) -> str:
    """What was found, then the notes, and then the errors, which so stay on the screen."""
    wording = {
        "lidar": _lidar,
        "plots": _plots,
        "trees": _trees,
        "stands": _stands,
        "model": _model,
    }
    lines = [
        (name.capitalize(), wording[name](facts))
        for name, facts in audit.facts.items()
        if name in wording
    ]
    rasters = audit.facts.get("covariates", {})
    lines[-1:-1] = [("Raster", _covariate(name, facts)) for name, facts in rasters.items()]
    meanings = audit.facts.get("model", {}).get("read_as", {})
    lines += [("", _meaning(name, facts)) for name, facts in meanings.items()]
    lines += [("Note", note) for note in audit.notes]
    lines += [("Error", error) for error in audit.errors]
    wrapper = textwrap.TextWrapper(
        width, subsequent_indent=" " * 8, break_long_words=False, break_on_hyphens=False
    )
    verdict = "Ready to run." if audit.ok else f"Not ready: {counted(len(audit.errors), 'error')}."
    return "\n".join([*(wrapper.fill(f"{label:8}{text}") for label, text in lines), "", verdict])


def _lidar(facts: Facts) -> str:
    return facts["description"]


def _covariate(name: str, facts: Facts) -> str:
    return (
        f"{name}, a covariate in {facts['crs']}, with values on "
        f"{counted(facts['on_plots'], 'plot')}: {listing(facts['columns'])}."
    )


def _plots(facts: Facts) -> str:
    text = counted(facts["count"], "plot")
    if "median_area_m2" in facts:
        text += f" with a median area of {facts['median_area_m2']:,.0f} m²"
    if "on_lidar" in facts:
        return f"{text}; {facts['on_lidar']:,} wholly on the lidar."
    return f"{text}; {facts['with_coordinates']:,} with coordinates."


def _trees(facts: Facts) -> str:
    means = [
        f"{name} {mean:,} {facts['units'][name]}" for name, mean in facts["plot_means"].items()
    ]
    return (
        f"{facts['live']:,} live and {facts['dead']:,} dead, of {facts['dbh_cm'][0]} to "
        f"{facts['dbh_cm'][1]} cm, {facts['measured_heights']:,} with a height. Species: "
        f"{listing(facts['species'], 8)}. Means of the plots: {', '.join(means)}."
    )


def _stands(facts: Facts) -> str:
    text = f"{counted(facts['count'], 'stand')} of {facts['area_ha']:,.1f} ha"
    if "on_lidar_ha" in facts:
        text += f"; {facts['on_lidar_ha']:,.1f} ha on the lidar"
    return f"{text}."


def _meaning(name: str, facts: Facts) -> str:
    kinds = {"size": "a size of the trees", "amount": "an amount, with totals", None: "a number"}
    unit = f" ({facts['unit']})" if facts["unit"] else ""
    return f"{name}: {facts['label']}{unit}, {kinds[facts['kind']]}, from the {facts['source']}."


def _model(facts: Facts) -> str:
    predictors = listing(facts["predictors"] or ["its default predictors"])
    return f"{facts['method']}, for {listing(facts['attributes'])}, from {predictors}."
