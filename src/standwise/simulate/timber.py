"""The demo's timber products and biomass, and the true values that follow from them.

The coefficients are invented, and are not for use on real trees.
"""

import numpy as np
import pandas as pd
import shapely
from numpy.typing import NDArray

from standwise.attributes import ATTRIBUTES, CO2_PER_CARBON
from standwise.field.attributes import sum_trees
from standwise.field.timber.products import Bucking, Product
from standwise.field.timber.quantities import CARBON_FRACTION, Quantities
from standwise.field.timber.stems import STUMP_M, generic_taper
from standwise.simulate.species import SPECIES

PRODUCTS = {
    "sawlog": {"min_dbh_cm": 25, "top_cm": 18, "min_length_m": 3, "price": 90},
    "pulp": {"min_dbh_cm": 10, "top_cm": 7, "min_length_m": 2, "price": 30},
}
WEIGHTS = pd.DataFrame(
    {"density": [0.38, 0.36, 0.43, 0.56, 0.57, 0.52], "crown": [1.3, 1.3, 1.2, 1.35, 1.35, 1.25]},
    SPECIES.index.rename("species"),
)
"""Each species' wood density in t/m³, and the factor that expands stem biomass to the whole
tree."""
BIOMASS_T = "density * crown * volume_m3"
"""The equation of a tree's biomass in tonnes, as the demo's project file gives it."""


def true_amounts(trees: pd.DataFrame) -> dict[str, pd.Series]:
    """Return each tree's true product volumes, value, biomass, carbon and CO₂, by attribute."""
    products = []
    for name, settings in PRODUCTS.items():
        by_species = {key: np.full(len(SPECIES), float(value)) for key, value in settings.items()}
        product = Product(
            name,
            takes=np.full(len(SPECIES), True),
            min_dbh_cm=by_species["min_dbh_cm"],
            top_cm=by_species["top_cm"],
            min_length_m=by_species["min_length_m"],
            price=by_species["price"],
        )
        products.append(product)
    bucking = Bucking(tuple(products), generic_taper(len(SPECIES)), STUMP_M)
    # Simulated trees have no broken tops and no defects.
    sound = trees.assign(break_m=np.nan, cull=0.0, rough_cull=0.0, is_cull_tree=False)
    quantities = Quantities(SPECIES.index, (bucking,))(sound)
    tonnes_per_m3 = (WEIGHTS["density"] * WEIGHTS["crown"]).to_numpy()
    biomass = trees["volume_m3"] * tonnes_per_m3[trees["species"].cat.codes]
    amounts = {column.removesuffix("_m3"): values for column, values in quantities.items()}
    carbon = CARBON_FRACTION * biomass
    return amounts | {"biomass": biomass, "carbon": carbon, "co2e": CO2_PER_CARBON * carbon}


def true_top_height(trees: pd.DataFrame, outlines: pd.Series, plot_area_m2: float) -> NDArray:
    """Return each stand's mean top height over the plot-sized squares that lie wholly within it.

    Top height depends on the size of the plot. Taken over a whole stand at once, the thickest trees
    would be thicker than any plot can show.
    """
    side = np.sqrt(plot_area_m2)
    # Group the trees by their stand, and by the south-west corner of their square.
    by_square = trees.groupby(
        [trees["stand"], trees["x"] // side * side, trees["y"] // side * side]
    )
    stand, x, y = (by_square.size().index.get_level_values(level) for level in range(3))
    is_within = shapely.contains(outlines.to_numpy()[stand], shapely.box(x, y, x + side, y + side))
    trees_in_squares = trees.assign(plot_id=by_square.ngroup(), trees_per_ha=1e4 / plot_area_m2)
    squares = pd.RangeIndex(len(stand))
    heights = sum_trees(trees_in_squares, squares, [ATTRIBUTES["top_height"]])["top_height"]
    by_stand = heights.where(is_within).groupby(stand).mean()
    return by_stand.reindex(range(len(outlines))).to_numpy()  # NaN for a stand with no such square
