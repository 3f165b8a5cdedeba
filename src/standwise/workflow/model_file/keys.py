"""The keys of a model file, and the field of the code that each one holds.

This file and ``estimator_keys.py`` are the only places that know both. To rename a class or a
field, change its mention here; the keys stay, so no stored model needs a migration. A key may be
added within a format if its field has a default. The manual's page on the format is made from here.

Each ``Key`` gives, in order: the key in the file, the field of the code, the type of the value, and
its meaning for the manual. That meaning is read under its ``Record``'s title, to which "it" refers.
A record's third argument builds the object from its fields. The types are in ``values.py``.
"""

from datetime import date
from operator import itemgetter
from typing import Any

from standwise.attributes import Attribute, TreeSet
from standwise.dates import DateRange
from standwise.estimation.inventory_dates import InventoryDates
from standwise.field.shared_errors import SharedErrors
from standwise.field.stock import StockClasses
from standwise.inventory.open_ground import OpenGround
from standwise.inventory.reconciliation import Reconciliation
from standwise.inventory.trios import Trio
from standwise.inventory.validation import Validation
from standwise.lidar.metrics import MetricOptions
from standwise.models.dissimilarity import DissimilarityIndex
from standwise.models.tree_lists.donors import Composition, DonorSearch
from standwise.sources.covariates import Band, Covariate
from standwise.workflow.model import SavedModel
from standwise.workflow.model_file.assembly import assemble_model
from standwise.workflow.model_file.estimator_keys import (
    DONOR_POOL,
    ESTIMATOR_SETTINGS,
    FITTED_ESTIMATOR,
    KERNEL,
    KERNEL_INPUTS,
    NAMES,
    VARIANCES,
)
from standwise.workflow.model_file.values import (
    BOOLEAN,
    INTEGER,
    MATRIX,
    NUMBER,
    PLAIN,
    TABLE,
    TEXT,
    VECTOR,
    Converted,
    Key,
    KeyGroup,
    Record,
    by_name,
    list_of,
    optional,
)

NAME_TUPLE = list_of(TEXT, tuple)
NUMBER_TUPLE = list_of(NUMBER, tuple)

ATTRIBUTE = Record(
    "Attribute",
    "Something that the model predicts.",
    lambda trees, **fields: Attribute(trees=TreeSet(**trees), **fields),
    [
        Key("name", "name", TEXT, "Its column in every table."),
        Key("label", "label", TEXT, "What the report calls it."),
        Key("kind", "kind", optional(TEXT), "`amount` (per hectare) or `size` (a mean of trees)."),
        Key("unit", "unit", TEXT, "Its SI unit, or that of the user's column."),
        Key("converted", "is_converted", BOOLEAN, "Whether it changes with US units."),
        Key("tree_column", "per_tree", optional(TEXT), "What it sums or averages, if of trees."),
        Key("weighted_by", "weight", optional(TEXT), "The amount that weights a mean."),
        Key("power", "power", INTEGER, "2 for a quadratic mean."),
        Key("thickest_per_ha", "thickest", optional(NUMBER), "Only so many trees are averaged."),
        Key("needs_canopy", "is_stock", BOOLEAN, "Whether it is slight where there is no canopy."),
        Key("timber", "is_timber", BOOLEAN, "Whether regeneration has none."),
        Key("part_of", "whole", optional(TEXT), "The amount that contains it."),
        Key("partition", "split", optional(TEXT), "Parts with the same one add up to that amount."),
        Key("species", "trees.species", optional(NAME_TUPLE), "The species counted; null is all."),
        Key("dbh_range_cm", "trees.dbh_cm", NUMBER_TUPLE, "The diameters counted."),
        Key("canopy_layer", "trees.layer", optional(TEXT), "The layer counted; null is all."),
        Key("live", "trees.live", BOOLEAN, "False for snags."),
    ],
)
METRIC_SETTINGS = Record(
    "Metric settings",
    "How the [metrics](metrics.md) were measured.",
    MetricOptions,
    [
        Key("canopy_cutoff_m", "cutoff_m", NUMBER, "Canopy returns are above this."),
        Key("cover_above_m", "cover_cutoff_m", NUMBER, "Returns above this are cover."),
        Key("strata_limits_m", "strata_m", NUMBER_TUPLE, "The heights between the strata."),
        Key(
            "foliage_intensity",
            "dark_intensity",
            optional(NUMBER),
            "Returns darker than this count as without foliage.",
        ),
        Key(
            "layer_families",
            "families",
            optional(NAME_TUPLE),
            "The two distributions that are fitted to the canopy layers.",
        ),
    ],
)
BAND = Record(
    "Band",
    "One band of a covariate.",
    Band,
    [
        Key("column", "name", TEXT, "Its name as a predictor."),
        Key("number", "number", INTEGER, "Its number in the file, from 1."),
        Key("description", "description", TEXT, "What the file calls it, if anything."),
        Key("codes", "classes", optional(list_of(INTEGER, tuple)), "Its classes, if categorical."),
    ],
)
COVARIATE = Record(
    "Covariate",
    "A further raster that the model needs.",
    Covariate,
    [
        Key("file", "name", TEXT, "The name of the file that it was fitted on."),
        Key("bands_in_file", "band_count", INTEGER, "How many that file had."),
        Key("bands", "bands", list_of(BAND, tuple), "Those in use."),
    ],
)
STOCK_CLASSES = Record(
    "Stock classes",
    "The rows and columns of [the stock table](stock.md).",
    StockClasses,
    [
        Key("species", "species", by_name(NAME_TUPLE), "The species' codes in each row."),
        Key("dbh_limits_cm", "sizes_cm", NUMBER_TUPLE, "The limits between the size classes."),
    ],
)
OPEN_GROUND = Record(
    "Open ground",
    "How predictions fall to those of [open ground](methods.md#open-ground).",
    OpenGround,
    [
        Key(
            "trusted_from",
            "trusted_from",
            by_name(NUMBER),
            "The height and cover below which predictions fall.",
        ),
        Key("height_column", "height_column", optional(TEXT), "Which of those is the height."),
        Key("plot_ids", "plot_ids", NAMES, "The plots with no canopy."),
        Key("mean", "mean", by_name(NUMBER), "Each attribute on open ground."),
        Key("sd", "sd", by_name(NUMBER), "Its standard deviation there."),
        Key("own_baseline", "with_baseline", NAME_TUPLE, "Amounts that need no rule for cover."),
        Key("timber_attributes", "timber", NAME_TUPLE, "Those that regeneration has none of."),
        Key("timber_from_m", "timber_from_m", NUMBER, "The canopy height up to which they are 0."),
    ],
)
PARTITION = Converted(
    "[whole, [parts]]",
    lambda partition: [partition[0], list(partition[1])],
    lambda stored: (stored[0], stored[1]),
)
TRIO = Record(
    "QMD column",
    "A plot column that is the QMD of two other attributes.",
    Trio,
    [
        Key("qmd", "qmd", TEXT, "Its name."),
        Key("stems", "stems", TEXT, "The attribute that counts its trees."),
        Key("basal_area", "basal_area", TEXT, "The attribute that is their basal area."),
        Key("factor", "factor", NUMBER, "Basal area over stems times QMD squared, in their units."),
        Key("qmd_range", "qmd_range", optional(NUMBER_TUPLE), "The plots' least and greatest."),
    ],
)
RECONCILIATION = Record(
    "Reconciliation",
    "How attributes are made to [agree](methods.md#attributes-that-agree).",
    Reconciliation,
    [
        Key("tree_means", "tree_means", NAMES, "The attributes that are absent without trees."),
        Key(
            "partitions",
            "partitions",
            list_of(PARTITION),
            "A single part stays within its whole, and several add up to it.",
        ),
        Key("qmd_range_cm", "qmd_range", optional(NUMBER_TUPLE), "The plots' least and greatest."),
        Key(
            "bias_factors",
            "bias_factors",
            optional(by_name(NUMBER)),
            "Multiply the parts before they are made to add up.",
        ),
        Key("qmd_columns", "trios", list_of(TRIO, tuple), "Those that follow from two others."),
        Key("metric_names", "is_metric", BOOLEAN, "Whether stems, basal_area and qmd are metric."),
    ],
)
COMPOSITION = Record(
    "Composition",
    "The plots' shares of stems by diameter, or of basal area by species.",
    Composition,
    [
        Key("scores", "scores", MATRIX, "Plots by principal axes."),
        Key("totals", "amount", VECTOR, "What each plot's shares are of."),
        VARIANCES,
    ],
)
DONOR_SEARCH = Record(
    "Donor search",
    "How the donors of [tree lists](tree-lists.md) are found.",
    DonorSearch,
    [
        Key("kernel", "kernel", KERNEL, "That of the compositions."),
        Key("plots", "plots", KERNEL_INPUTS, "The plots that may donate."),
        Key("diameters", "diameters", COMPOSITION, "Their diameter distributions."),
        Key("species", "species", COMPOSITION, "Their species' shares."),
    ],
)
TREE_LISTS = Record(
    "Tree lists",
    "Which plots give their trees to tree lists.",
    dict,
    [
        Key("donor_ids", "plot_ids", NAMES, "The plots that may donate."),
        Key("search", "search", optional(DONOR_SEARCH), "Null for k-NN, which has its own donors."),
    ],
)
APPLICABILITY = Record(
    "Applicability",
    "The [dissimilarity index](methods.md#applicability).",
    DissimilarityIndex,
    [
        Key("predictors", "predictors", NAMES, "The columns that it compares."),
        Key("pool", "pool", DONOR_POOL, "The plots that cells are compared with."),
        Key("threshold", "threshold", NUMBER, "The distance at which the index is 1."),
    ],
)
SHARED_ERRORS = Record(
    "Shared errors",
    "The [errors that all plots share](timber.md#errors-that-all-plots-share). Each table has a "
    "row for each independent error, with its standard deviation in the log of each attribute.",
    SharedErrors,
    [
        Key("heights", "heights", TABLE, "Those of the height curves."),
        Key("equations", "equations", TABLE, "Those given as `error_pct`."),
        Key("published", "published", TABLE, "The site errors of built-in equations."),
        Key("growth", "growth", TABLE, "Those of [growth](growth.md#the-error-of-growth)."),
        Key("measured_heights", "measured_height_count", INTEGER, "The live trees that had one."),
    ],
)
DENSITIES = Record(
    "Diameter densities",
    "The observed and held-out shares of stems by diameter.",
    lambda centres, observed, predicted: (centres, observed, predicted),
    [
        # The code holds the three as a tuple, in this order.
        Key("dbh_cm", "centres", VECTOR, "The middle of each bin.", get=itemgetter(0)),
        Key("observed", "observed", TABLE, "Plots by bins.", get=itemgetter(1)),
        Key("predicted", "predicted", TABLE, "Plots by bins.", get=itemgetter(2)),
    ],
)
VALIDATION = Record(
    "Validation",
    "The [held-out accuracy](methods.md#validation), which every report of the model repeats.",
    Validation,
    [
        Key("held_out", "scheme", TEXT, "How plots were held out, in words."),
        Key("all_plots", "plots", TABLE, "Every plot, used or not, with its status and metrics."),
        Key("observed", "observed", TABLE, "The delivered attributes of the plots in use."),
        Key("predicted", "predicted", TABLE, "Their held-out predictions."),
        Key("standard_errors", "se", TABLE, "The errors of those."),
        Key("scores", "scores", TABLE, "As in `validation.csv`."),
        Key("diameter_scores", "diameters", optional(TABLE), "As in `validation_diameters.csv`."),
        Key("stock_scores", "stock", optional(TABLE), "As in `validation_stock.csv`."),
        Key("diameter_densities", "densities", by_name(DENSITIES), "For each set of trees."),
    ],
)


def _fitted_estimator(model: SavedModel) -> Any:
    """Return the fitted estimator, or None if it is of a method from outside the package."""
    is_foreign = ESTIMATOR_SETTINGS.kind_of(model.inventory.estimator) == "other"
    return None if is_foreign else model.inventory.estimator_


GROUND = Converted(
    "text, or list of text",
    lambda ground: ground if isinstance(ground, str) else list(ground),
    lambda stored: stored if isinstance(stored, str) else tuple(stored),
)
DAY = Converted("text, as 2024-07-15", str, date.fromisoformat)
DATE_RANGE = Record(
    "Date range",
    "The days on which something was measured. A bare year runs from 1 January to 31 December.",
    DateRange,
    [Key("first", "first", DAY, "The first day."), Key("last", "last", DAY, "The last day.")],
)
DATES = Record(
    "Dates",
    "The [time that the model describes](dates.md). Whatever is unknown is null.",
    InventoryDates,
    [
        Key("year", "year", optional(NUMBER), "That time, where the middle of 2021 is 2021.5."),
        Key("field_dates", "field_dates", optional(DATE_RANGE), "Those of its plots' visits."),
        Key("lidar_dates", "lidar_dates", optional(DATE_RANGE), "Those of its lidar."),
        Key("latitude", "latitude", optional(NUMBER), "That of its plots, for the seasons."),
        Key("projected", "is_projected", BOOLEAN, "Whether the plots' trees were grown."),
        Key("other_flight", "is_of_other_flight", BOOLEAN, "Whether `apply` changed its lidar."),
        Key("growth", "growth", PLAIN, "How they were grown, as in `run.json`. Else it is empty."),
    ],
)
DELIVERY_SETTINGS = [
    Key("title", "presentation.title", TEXT, "The report's title."),
    Key("units", "presentation.units", TEXT, "`metric` or `us`."),
    Key("attributes", "presentation.attributes", by_name(ATTRIBUTE), "Those that are delivered."),
    Key("class_width", "presentation.given_class_width", optional(NUMBER), "As in `[diameters]`."),
    Key("fvs", "presentation.fvs", PLAIN, "The project's `[fvs]`, with all species' codes."),
    Key("fvs_given", "presentation.has_fvs_section", BOOLEAN, "Whether the project has `[fvs]`."),
    Key("equations", "presentation.equations", NAME_TUPLE, "Sentences on the tree equations."),
    Key(
        "equation_particulars",
        "presentation.equation_particulars",
        PLAIN,
        "Their formulas and coefficients, as in `run.json`.",
    ),
    Key("species_labels", "presentation.species_labels", by_name(TEXT), "Names in the report."),
    Key("dates", "presentation.dates", DATES, "All are unknown if it is absent."),
]
SOURCE_SETTINGS = [
    Key("crs", "crs", optional(TEXT), "That of the plots' coordinates."),
    Key("crs_unit_m", "unit_m", NUMBER, "The length of its unit."),
    Key("cell_size_m", "cell_m", NUMBER, "The side of a cell."),
    Key("metrics", "options", optional(METRIC_SETTINGS), "Null if another tool made them."),
    Key("highest_return_m", "ceiling_m", NUMBER, "`ceiling` in `[lidar]`."),
    Key(
        "return_classes", "classes", optional(by_name(list_of(INTEGER))), "`classes` in `[lidar]`."
    ),
    Key("z_values", "heights", TEXT, "`heights` in `[lidar]`."),
    Key("ground_from", "ground", GROUND, "`ground` in `[lidar]`."),
    Key("project_crs", "given_crs", optional(TEXT), "The project's `crs`, with any unit of Z."),
    Key("band_names", "bands", NAME_TUPLE, "`bands` in `[lidar]`."),
    Key(
        "lidar_kind",
        "lidar_kind",
        optional(TEXT),
        "`point clouds`, `photogrammetric clouds`, `canopy rasters` or `metric rasters`. "
        "If absent, not canopy rasters.",
    ),
    Key("canopy_pixel_m", "pixel_m", optional(NUMBER), "The side of a canopy raster's pixel."),
    Key("canopy_unit", "canopy_unit", optional(TEXT), "`canopy_unit` in `[lidar]`."),
    Key("stand_predictors", "stand_columns", NAME_TUPLE, "Those that cells take from stands."),
    Key("strata_column", "strata", optional(TEXT), "`strata` in `[model]`."),
    Key("covariates", "covariates", list_of(COVARIATE, tuple), "The further rasters."),
]
MODEL_SETTINGS = [
    Key("method", "method", TEXT, "As in `[model]`."),
    Key("estimator", "inventory.estimator", ESTIMATOR_SETTINGS, "The method's own settings."),
    Key("seed", "inventory.seed", INTEGER, "As in `[model]`."),
    Key("attributes", "inventory.attributes", list_of(ATTRIBUTE, tuple), "All that it predicts."),
    Key("responses", "inventory.responses", list_of(ATTRIBUTE), "Those that steer a distance."),
    Key("predictors", "inventory.predictors", NAMES, "The columns that it predicts from."),
    Key(
        "canopy_columns",
        "inventory.canopy",
        list_of(optional(TEXT), tuple),
        "The columns of canopy height and of cover.",
    ),
    Key(
        "covariate_columns",
        "inventory.covariates",
        optional(by_name(NAMES)),
        "The columns of each covariate.",
    ),
    Key("uses_strata", "inventory.is_stratified", BOOLEAN, "Whether it is given the strata."),
    Key("stock", "inventory.stock", optional(STOCK_CLASSES), "Chosen on opening if null."),
]
DATA = [
    Key("plots", "inventory.plots_", TABLE, "The predictors and reserved columns of each plot."),
    Key("observed", "inventory.observed_", TABLE, "Their attributes."),
    Key(
        "responses",
        "inventory.responses_",
        optional(TABLE),
        "Their values of the responses, which steer a k-NN distance.",
    ),
    Key("trees", "inventory.trees", optional(TABLE), "Their live trees."),
]
FITTED = [
    Key(
        "training_plot_ids",
        "inventory.training_ids_",
        NAMES,
        "The plots that the estimator was given.",
    ),
    Key(
        "estimator",
        "inventory.estimator_",
        optional(FITTED_ESTIMATOR),
        "Fitted on opening if null.",
        get=_fitted_estimator,
    ),
    Key(
        "open_ground",
        "inventory.open_ground_",
        OPEN_GROUND,
        "The rule for canopies lower or thinner than the plots'.",
    ),
    Key(
        "reconciliation",
        "inventory.reconciliation_",
        RECONCILIATION,
        "The rules that make the attributes agree.",
    ),
    Key("tree_lists", "inventory.tree_lists_", optional(TREE_LISTS), "Fitted on opening if null."),
    Key(
        "applicability",
        "inventory.applicability_",
        APPLICABILITY,
        "Measures how unlike the plots a cell is.",
    ),
    Key(
        "shared_errors",
        "inventory.shared_errors_",
        SHARED_ERRORS,
        "If absent, those of mean heights are worked out from the trees.",
    ),
]
MODEL = Record(
    "Model",
    "The whole of a saved model.",
    assemble_model,
    [
        KeyGroup(
            "settings",
            [
                KeyGroup("delivery", DELIVERY_SETTINGS),
                KeyGroup("sources", SOURCE_SETTINGS),
                KeyGroup("model", MODEL_SETTINGS),
            ],
        ),
        KeyGroup("data", DATA),
        KeyGroup("fitted", FITTED),
        Key("validation", "validation", VALIDATION, "The evidence for the model."),
    ],
)
