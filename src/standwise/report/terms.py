"""The report's sentences on which trees are counted, and on what each attribute means."""

from standwise.report.content import Content
from standwise.report.numbers import ShownAttribute, number

_SIZES_AND_COUNTS = {
    "stems": "The number of trees.",
    "basal_area": "The cross-sections of the stems at breast height, added up.",
    "qmd": "The diameter of the tree of average basal area.",
    "lorey_height": "The mean height, with each tree weighted by its basal area.",
}
_FROM_TREES = {
    "volume": "The wood in the stems, whether or not it can be sold. It includes bark, stump and "
    "top only as far as the tree equations do, or the volumes in the tree sheet.",
    "merchantable_volume": "The part of the stems that can be cut into products, before cull.",
    "net_volume": "Merchantable volume less cull, which is rotten, missing or unusable wood.",
    "biomass": "The dry weight of the trees above ground.",
    "carbon": "The carbon in the trees above ground, as carbon and not as CO₂. Roots, dead wood "
    "and soil are not counted.",
    "co2e": "The carbon in the trees above ground, as the weight of CO₂ that would hold it.",
    "root_biomass": "The dry weight of the live trees' roots, as estimated from the trees above.",
    "snag_biomass": "The dry weight of the standing dead trees above ground.",
    "value": "What the standing trees would yield at the products' prices, in {currency}. No costs "
    "are taken off, unless those prices allow for them.",
    "top_height": "The mean height of the 100 thickest trees per hectare (40 per acre).",
}
_TOP_HEIGHT_OF_AN_AREA = (
    "That of a stand or forest is the mean over its area, so it can be under Lorey's height where "
    "young trees or gaps lie among tall trees."
)
_TOP_HEIGHT_UNDER_LOREYS = (
    "Top height is under Lorey's height here because the two are averaged differently. Top height "
    "gives the same weight to all land that has trees, however young they are. Lorey's height "
    "gives most weight to the land with most basal area, where the trees are usually tall."
)
_PRODUCT = "The part of the merchantable volume within this product's limits. Logs are not graded."
_BOARD_FEET = "The lumber in the sawn products by this log rule, before cull."
_PLOT_COLUMN = "As the plot sheet gives it: it includes whatever the field crew included."


def counted_trees(content: Content) -> str:
    """Return a sentence or two on which trees the figures count."""
    if content.trees is None or content.trees.empty:
        return "The figures count the trees that the plot sheet counts."
    smallest = f"{number(content.trees['dbh'].min(), 1)} {content.measures['dbh'].unit}"
    return (
        "Unless a figure's name says otherwise, it counts live trees of the sizes that were "
        f"measured on the plots. The thinnest of those was {smallest} in diameter at breast height."
    )


def height_remark(content: Content) -> str | None:
    """Return why the whole area's top height is under its Lorey's height, or None if it is not."""
    top_height, lorey_height = content.overall["mean"].reindex(["top_height", "lorey_height"])
    return _TOP_HEIGHT_UNDER_LOREYS if top_height < lorey_height else None


def meanings(content: Content, attributes: list[ShownAttribute]) -> dict[str, str]:
    """Return the meaning of each attribute by its label. Labels that share a meaning are joined."""
    labels: dict[str, list[str]] = {}
    for attribute in attributes:
        if meaning := _meaning(content, attribute.name):
            labels.setdefault(meaning, []).append(attribute.label)
    return {"; ".join(names): meaning for meaning, names in labels.items()}


def _meaning(content: Content, name: str) -> str | None:
    """Return what an attribute means, or None if it is the user's own formula."""
    if name in _SIZES_AND_COUNTS:
        return _SIZES_AND_COUNTS[name]
    if name in content.plot_columns:
        return _PLOT_COLUMN
    if name in content.products:
        return _BOARD_FEET if name.startswith("board_feet") else _PRODUCT
    if name == "value":
        currency = content.attributes[name].total_unit or "their currency"
        return _FROM_TREES[name].format(currency=currency)
    if name == "top_height" and "lorey_height" in content.attributes:
        return f"{_FROM_TREES[name]} {_TOP_HEIGHT_OF_AN_AREA}"
    return _FROM_TREES.get(name)
