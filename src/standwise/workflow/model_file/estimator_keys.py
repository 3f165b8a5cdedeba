"""The keys under which a model file holds an estimator: its settings, and what it has learned.

Each ``Key`` gives, in order: the key in the file, the field of the code, the type of the value, and
its meaning for the manual. That meaning is read under its ``Record``'s title, to which "it" refers.
A record's third argument builds the object from its fields. The types are in ``values.py``. As in
scikit-learn, a field that ends in an underscore is one that fitting has set.
"""

from collections.abc import Callable
from functools import partial
from inspect import signature
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator

from standwise.models.columnwise import Columnwise
from standwise.models.covariate_gaps import WithCovariates
from standwise.models.error_growth import ErrorGrowth
from standwise.models.gaussian_process import AutoRegressor
from standwise.models.gaussian_process.attribute import (
    AttributeMean,
    AttributeProcess,
    SpeciesEffect,
)
from standwise.models.gaussian_process.baseline import Baseline
from standwise.models.gaussian_process.extra_trees import ExtraTrees
from standwise.models.gaussian_process.kernel import Kernel, KernelInputs
from standwise.models.gaussian_process.scaling import CovariateScaling
from standwise.models.gaussian_process.stacking import Blend, Stacking
from standwise.models.gaussian_process.transform import PowerTransform
from standwise.models.gaussian_process.trend import Trend
from standwise.models.neighbours import NeighbourImputer
from standwise.models.neighbours.forest import ForestDistance
from standwise.models.neighbours.pool import DonorPool
from standwise.models.neighbours.projections import ProjectedDistance
from standwise.models.neighbours.responses import DonorValues
from standwise.models.power_law import PowerLaw
from standwise.models.ridge import BoundedRegression, ScreenedRidge
from standwise.models.side_by_side import SideBySide
from standwise.models.spatial import Parameters, SpatialRegressor
from standwise.models.spatial.covariance import Sites
from standwise.models.spatial.field import RandomField
from standwise.models.spatial.layout import Design, SiteLayout
from standwise.workflow.model_file.values import (
    BOOLEAN,
    INTEGER,
    LABEL,
    MATRIX,
    NUMBER,
    PLAIN,
    POSITIONS,
    TABLE,
    TEXT,
    VECTOR,
    Key,
    KeyGroup,
    OneOf,
    Record,
    by_name,
    list_of,
    optional,
)

NAMES = list_of(TEXT)
OBJECTS = list_of(LABEL, partial(np.array, dtype=object))


def restorer(cls: type[BaseEstimator], **constants: Any) -> Callable[..., Any]:
    """Return a function that makes a fitted estimator from its parameters and fitted attributes.

    ``constants`` are fitted attributes that are the same in every inventory and so are not stored,
    or the defaults of those that a file may lack.
    """

    def restore(**fields: Any) -> Any:
        parameters = signature(cls).parameters.keys() & fields.keys()
        estimator = cls(**{name: fields.pop(name) for name in parameters})
        vars(estimator).update(constants | fields)
        if "feature_names_in_" in fields:
            estimator.n_features_in_ = len(estimator.feature_names_in_)
            if not estimator.n_features_in_:  # scikit-learn then has no names, not an empty list
                del estimator.feature_names_in_
        return estimator

    return restore


def _plain_parameters(estimator: BaseEstimator) -> dict[str, Any]:
    """Return those of an estimator's parameters that are text, finite numbers or booleans."""
    return {
        name: value
        for name, value in estimator.get_params().items()
        if value is None
        or isinstance(value, str | int)
        or (isinstance(value, float) and np.isfinite(value))
    }


# The settings of each method.

SEED = Key("seed", "random_state", INTEGER, "Seeds its random choices.")
OFF_IF_ABSENT: dict[str, Any] = {"extra_trees": False, "curved_terrain": False}
"""A model from before these settings must do without them, even when it is fitted again."""
GAUSSIAN_PROCESS_SETTINGS = Record(
    "Gaussian process settings",
    "The settings of [the default model](auto.md).",
    partial(AutoRegressor, **OFF_IF_ABSENT),
    [
        SEED,
        Key("covariate_columns", "covariates", NAMES, "The predictors that are covariates."),
        Key("averages_variances", "for_areas", BOOLEAN, "Whether it serves the errors of areas."),
        Key("shared_variance", "parts", NAMES, "Attributes that share one pattern of errors."),
        Key("canopy_columns", "canopy", optional(list_of(TEXT, tuple)), "For the baselines."),
        Key("amounts", "amounts", optional(NAMES), "The attributes that get a baseline."),
        Key("timber", "timber", NAMES, "Those of them that only tall trees hold."),
        Key("species", "species", NAMES, "The species whose mix informs the amounts."),
        Key("extra_trees", "extra_trees", BOOLEAN, "Whether it may use them. False if absent."),
        Key("curved_terrain", "curved_terrain", BOOLEAN, "The same for terrain in `matern`."),
    ],
)
NEIGHBOUR_SETTINGS = Record(
    "Nearest-neighbour settings",
    "The settings of [k-NN](neighbours.md).",
    NeighbourImputer,
    [
        SEED,
        Key("distance", "distance", TEXT, "As in `[model]`."),
        Key("k", "k", INTEGER, "As in `[model]`."),
        Key("weights", "weights", TEXT, "As in `[model]`."),
        Key("axes", "axes", optional(INTEGER), "As in `[model]`."),
        Key("radius_m", "radius", optional(NUMBER), "`radius` in `[model]`."),
        Key("trees_per_response", "trees", INTEGER, "The size of the forest distance."),
    ],
)
SPATIAL_SETTINGS = Record(
    "Spatial settings",
    "The settings of [the spatial linear model](spatial.md).",
    SpatialRegressor,
    [
        Key("covariance", "covariance", TEXT, "As in `[model]`."),
        Key("estimation", "estimation", TEXT, "`reml` or `ml`."),
        Key("fixed_partial_sill", "partial_sill", optional(NUMBER), "Null where it is estimated."),
        Key("fixed_nugget", "nugget", optional(NUMBER), "Null where it is estimated."),
        Key("fixed_range_m", "range", optional(NUMBER), "Null where it is estimated."),
        Key("fixed_smoothness", "smoothness", optional(NUMBER), "Null where it is estimated."),
        Key("errors_may_grow", "amounts", BOOLEAN, "Whether errors may grow with the prediction."),
    ],
)
RIDGE_SETTINGS = Record(
    "Ridge settings",
    "The settings of [screened ridge regression](ridge.md).",
    ScreenedRidge,
    [
        SEED,
        Key("significance", "significance", NUMBER, "The level of the screening tests."),
        Key("redundancy", "redundancy", NUMBER, "The correlation above which one of two is kept."),
        Key("margin", "margin", NUMBER, "How far values may pass the plots' range, as a share."),
        Key("folds", "folds", INTEGER, "The number of inner folds."),
    ],
)
OTHER_SETTINGS = Record(
    "Other settings",
    "The settings of a method that was added from outside Standwise. Nothing that it learned is "
    "stored: it is fitted again, to the stored plots, when the file is opened.",
    lambda parameters: parameters,
    [Key("parameters", "parameters", PLAIN, "Its plain parameters.", get=_plain_parameters)],
)
ESTIMATOR_SETTINGS = OneOf(
    {
        "gaussian_process": (AutoRegressor, GAUSSIAN_PROCESS_SETTINGS),
        "nearest_neighbours": (NeighbourImputer, NEIGHBOUR_SETTINGS),
        "spatial": (SpatialRegressor, SPATIAL_SETTINGS),
        "ridge": (ScreenedRidge, RIDGE_SETTINGS),
        "other": (object, OTHER_SETTINGS),
    }
)
PREDICTORS = Key(
    "predictors",
    "feature_names_in_",
    OBJECTS,
    "The columns that it takes, in order.",
    get=lambda estimator: getattr(estimator, "feature_names_in_", []),
)

# The Gaussian process.

SCALING = by_name(list_of(NUMBER))
SCALING_MEANING = "Each column's lower bound, upper bound, mean and standard deviation."
COVARIATE_SCALING = Record(
    "Covariate scaling",
    "How covariates are standardised, and their gaps filled from the canopy.",
    CovariateScaling,
    [
        Key("scaling", "scaling", SCALING, SCALING_MEANING),
        Key("fill_slopes", "slopes", MATRIX, "Canopy predictors by covariates."),
        Key("fill_variances", "residual_variances", VECTOR, "What that regression leaves of each."),
    ],
)
KERNEL = Record(
    "Kernel",
    "What the kernel learned from the plots' predictors and positions.",
    Kernel,
    [
        Key("canopy_predictors", "canopy_predictors", NAMES, "The predictors other than terrain."),
        Key("terrain_predictors", "terrain_predictors", NAMES, "The predictors of terrain."),
        Key("scaling", "scaling", SCALING, SCALING_MEANING),
        Key("spatial_ranges_m", "ranges_m", by_name(NUMBER), "`short_range` and `long_range`."),
        Key(
            "plot_area_m2",
            "plot_area_m2",
            optional(NUMBER),
            "The area that has the noise variance.",
        ),
        Key(
            "stand_labels", "stand_labels", optional(list_of(LABEL)), "The stands that hold plots."
        ),
        Key(
            "covariate_scaling",
            "covariate_scaling",
            optional(COVARIATE_SCALING),
            "Null without any.",
        ),
        Key("terrain_weight", "terrain_weight", NUMBER, "Its weight in `matern`, or 0 if absent."),
    ],
)
KERNEL_INPUTS = Record(
    "Kernel inputs",
    "The plots as the kernel takes them, with a row for each.",
    KernelInputs,
    [
        Key("canopy", "canopy", MATRIX, "Standardised canopy predictors."),
        Key("terrain", "terrain", MATRIX, "Standardised terrain predictors."),
        Key("xy_m", "xy_m", optional(MATRIX), "Positions."),
        Key("stand", "stand", optional(POSITIONS), "Places in `stand_labels`, or -1."),
        Key("relative_noise", "noise", VECTOR, "Each plot's multiple of the noise variance."),
        Key("covariates", "covariates", optional(MATRIX), "Standardised, with gaps filled."),
        Key("gap_variance", "gap_variance", optional(VECTOR), "What those gaps may hide."),
    ],
)
VARIANCES = Key(
    "variances",
    "variances",
    by_name(NUMBER),
    "The variance of each kernel component in use: `linear`, `terrain`, `matern`, `short_range`, "
    "`long_range`, `stand`, `noise`, `covariates` and `interaction`.",
)
TRANSFORM = Record(
    "Power transform",
    "t = ((y + shift) ^ power − mean) / sd.",
    PowerTransform,
    [
        Key("power", "power", NUMBER, "1, 0.5 or 0.25."),
        Key("shift", "shift", NUMBER, "Added before the root is taken."),
        Key("mean", "mean", NUMBER, "The plots' mean after the power."),
        Key("sd", "sd", NUMBER, "Their standard deviation."),
        Key("minimum", "minimum", NUMBER, "The plots' least y."),
        Key("maximum", "maximum", NUMBER, "Their greatest y."),
    ],
)
SPECIES_EFFECT = Record(
    "Species effect",
    "The part of a transformed attribute that [the plots' species](auto.md#species) explain.",
    SpeciesEffect,
    [
        Key("on_plots", "values", VECTOR, "The effect on each plot."),
        Key("variances", "variances", by_name(NUMBER), "Those with which it is kriged."),
        Key("remainder_variances", "remainder_variances", by_name(NUMBER), "Those of the rest."),
    ],
)
POWER_LAW_KEYS = [
    Key("coefficient", "law.coefficient", NUMBER, "In the units of the columns."),
    Key("height_threshold", "law.threshold", NUMBER, "A lower canopy holds none."),
    Key("exponent", "law.exponent", NUMBER, "From −2 to 2.5."),
    Key("maximum", "law.ceiling", NUMBER, "The baseline's greatest value."),
]
TREND = Record(
    "Trend",
    "[The trend](auto.md#the-trend) of a process: share × the transformed value of coefficient × "
    "cover × (height − threshold) ^ exponent.",
    lambda law, **fields: Trend(PowerLaw(**law), **fields),
    [
        *POWER_LAW_KEYS,
        Key("share", "share", NUMBER, "From 0 to 1."),
        Key("on_plots", "values", VECTOR, "The trend on each plot that has the attribute."),
    ],
)
ATTRIBUTE_PROCESS = Record(
    "Attribute process",
    "The Gaussian process of one attribute.",
    AttributeProcess,
    [
        Key("plot_rows", "rows", POSITIONS, "The plots on which the attribute is known."),
        Key("observed", "values", VECTOR, "Its values there."),
        Key("transform", "transform", TRANSFORM, "The scale on which it is modelled."),
        VARIANCES,
        Key("bias_factor", "bias_factor", NUMBER, "Multiplies predictions."),
        Key("error_factor", "se_factor", NUMBER, "Multiplies standard errors."),
        Key("species_effect", "species", optional(SPECIES_EFFECT), "Null or absent without one."),
        Key("trend", "trend", optional(TREND), "Null or absent without one."),
    ],
)
ATTRIBUTE_MEAN = Record(
    "Attribute mean",
    "An attribute that does not vary, or is known on too few plots.",
    AttributeMean,
    [
        Key("plot_count", "plot_count", INTEGER, "The number of plots on which it is known."),
        Key("mean", "mean", optional(NUMBER), "Null without any."),
        Key("sd", "sd", optional(NUMBER), "Null with fewer than two."),
    ],
)
ATTRIBUTE_MODEL = OneOf(
    {"process": (AttributeProcess, ATTRIBUTE_PROCESS), "mean": (AttributeMean, ATTRIBUTE_MEAN)}
)
BASELINE = Record(
    "Baseline",
    "One amount's [baseline](auto.md#the-baseline): coefficient × cover × (height − threshold) ^ "
    "exponent.",
    lambda law, **fields: Baseline(PowerLaw(**law), **fields),
    [
        *POWER_LAW_KEYS,
        Key("open_cover", "open_cover", NUMBER, "Below this cover the baseline takes over."),
        Key("shut_cover", "shut_cover", NUMBER, "It has done so fully at this one; 0 if absent."),
        Key("slight_amount", "slight_amount", NUMBER, "It does so below this value too."),
        Key("dispersion", "dispersion", NUMBER, "Its error variance, divided by its value."),
        Key("weight", "weight", NUMBER, "Its weight everywhere else."),
        Key("bias_factor", "bias_factor", NUMBER, "Multiplies the combined prediction."),
    ],
)
FOREST_KEYS = [
    Key("centre", "centre", VECTOR, "Subtracted from each predictor."),
    Key("sd", "sd", VECTOR, "Each predictor is then divided by this."),
    Key("roots", "roots", POSITIONS, "The first node of each tree."),
    Key("split_predictor", "feature", POSITIONS, "The predictor that each node tests."),
    Key("split_value", "threshold", VECTOR, "The value that it is compared with."),
    Key("children", "children", POSITIONS, "Two for each node. A leaf leads to itself."),
]
EXTRA_TREES = Record(
    "Extra trees",
    "The nodes of all trees, end to end. Their predictors are the kernel inputs `canopy`, "
    "`terrain`, any `covariates`, and `xy_m` if `uses_position`.",
    ExtraTrees,
    FOREST_KEYS,
)
BLEND = Record(
    "Blend",
    "With p the process's prediction and T the trees' mean of the contributions in a unit's "
    "leaves, the prediction is bias_factor × ((1 − value_weight) p + T). With a shift, its "
    "error variance is also multiplied by (prediction + shift) / (p + shift).",
    Blend,
    [
        Key("value_weight", "value_weight", NUMBER, "The weight of the plots' values."),
        Key("residual_weight", "residual_weight", NUMBER, "That of their held-out errors."),
        Key("contributions", "contributions", VECTOR, "Each plot's weighted sum of the two."),
        Key("shift", "shift", optional(NUMBER), "Null if predictions may be negative."),
        Key("bias_factor", "bias_factor", NUMBER, "Multiplies predictions."),
        Key("error_factor", "se_factor", NUMBER, "Multiplies the process's standard errors."),
    ],
)
STACKING = Record(
    "Stacking",
    "The extra trees that the processes of a large survey are combined with.",
    Stacking,
    [
        Key("trees", "trees", EXTRA_TREES, "Shared by all attributes."),
        Key("blends", "blends", by_name(BLEND), "For each attribute that uses the trees."),
        Key("uses_position", "has_position", BOOLEAN, "Whether the trees split on `xy_m`."),
        Key("bounds", "bounds", MATRIX, "The plots' least and greatest value of each predictor."),
        Key("reach", "reach", VECTOR, "The blends fade out linearly this far beyond the bounds."),
    ],
)
GAUSSIAN_PROCESS = Record(
    "Gaussian process",
    "The fitted default model.",
    partial(restorer(AutoRegressor, y_shape_=None, baselines_={}, stacking_=None), **OFF_IF_ABSENT),
    [
        KeyGroup("settings", GAUSSIAN_PROCESS_SETTINGS.keys),
        PREDICTORS,
        Key("kernel", "kernel_", KERNEL, "Shared by all attributes."),
        Key("plots", "plots_", KERNEL_INPUTS, "Those that it learned from."),
        Key("exact", "is_exact_", BOOLEAN, "False where a large survey is solved in blocks."),
        Key("attributes", "models_", by_name(ATTRIBUTE_MODEL), "The model of each attribute."),
        Key("baselines", "baselines_", by_name(BASELINE), "Those of the amounts that have one."),
        Key("stacking", "stacking_", optional(STACKING), "Null or absent without extra trees."),
        Key(
            "error_correlation_root",
            "error_correlation_root_",
            optional(MATRIX),
            "With `averages_variances`, the root of the correlation of the attributes' errors.",
            get=lambda estimator: getattr(estimator, "error_correlation_root_", None),
        ),
    ],
)

# Nearest neighbours.

PROJECTION = Record(
    "Projection",
    "A distance that is Euclidean in (predictors − centre) × axes.",
    ProjectedDistance,
    [
        Key("centre", "centre", VECTOR, "The plots' mean of each predictor."),
        Key("axes", "axes", MATRIX, "Predictors by axes."),
    ],
)
RANDOM_FOREST = Record(
    "Random forest",
    "The nodes of all trees of the forest distance, end to end.",
    ForestDistance,
    FOREST_KEYS,
)
DISTANCE = OneOf(
    {"projection": (ProjectedDistance, PROJECTION), "forest": (ForestDistance, RANDOM_FOREST)}
)
DONOR_POOL = Record(
    "Donor pool",
    "Plots in the order that settles ties, and the distance between them.",
    DonorPool,
    [
        Key("predictor_values", "predictors", MATRIX, "Plots by predictors."),
        Key("distance", "distance", DISTANCE, "The fitted distance."),
        Key("strata", "strata", optional(OBJECTS), "Each plot's stratum."),
        Key("xy_m", "xy", optional(MATRIX), "Each plot's position, if there is a radius."),
        Key("radius_m", "radius", optional(NUMBER), "The search radius."),
    ],
)
DONOR_VALUES = Record(
    "Donor values",
    "The attributes that plots give to the units that they are nearest to.",
    lambda **fields: DonorValues(**fields, levels=[None] * len(fields["names"])),
    [
        Key("attributes", "names", list_of(TEXT, pd.Index), "Their names."),
        Key("observed", "values", MATRIX, "Plots by attributes."),
        Key("weights", "pooling", list_of(optional(VECTOR)), "For each, any further plot weights."),
    ],
)
NEAREST_NEIGHBOURS = Record(
    "Nearest neighbours",
    "A fitted k-NN model.",
    restorer(NeighbourImputer, y_is_frame_=True, y_is_flat_=False, needs_strata_=False),
    [
        KeyGroup("settings", NEIGHBOUR_SETTINGS.keys),
        PREDICTORS,
        Key("plots", "plots_", TABLE, "The plots' predictors and reserved columns."),
        Key("plot_ids", "ids_", OBJECTS, "Their ids."),
        Key("tie_order", "order_", POSITIONS, "The rows of `plots` in the order of the pool."),
        Key("responses", "responses_", TABLE, "What the distance was learned from."),
        Key("responses_paired", "is_paired_", BOOLEAN, "Whether `gnn` added their complements."),
        Key("forest_seed", "seed_", INTEGER, "Seeds the forests."),
        Key("pool", "pool_", DONOR_POOL, "The search."),
        Key("donor_values", "donors_", DONOR_VALUES, "What the plots give."),
        Key("standard_errors", "errors", VECTOR, "One for each attribute. Worked out if absent."),
    ],
)

# The spatial linear model.

COVARIANCE = Record(
    "Covariance",
    "The fitted covariance of a spatial linear model.",
    Parameters,
    [
        Key("family", "covariance", TEXT, "`covariance` in `[model]`."),
        Key("partial_sill", "partial_sill", NUMBER, "The variance that is spatial."),
        Key("nugget", "nugget", NUMBER, "The variance that no two plots share."),
        Key("range_m", "range", NUMBER, "The distance that the correlation is scaled by."),
        Key("smoothness", "smoothness", NUMBER, "Used only by `matern`."),
        Key("stand_variance", "stand_variance", NUMBER, "The variance shared within a stand."),
    ],
)
ERROR_GROWTH = Record(
    "Error growth",
    "The error variance is in proportion to 1 − share + share × (prediction / typical) ^ power.",
    ErrorGrowth,
    [
        Key("share", "share", NUMBER, "From 0 to 1."),
        Key("power", "power", NUMBER, "1 or 2."),
        Key("typical", "typical", NUMBER, "The plots' mean prediction."),
        Key("minimum", "min_prediction", NUMBER, "Their least prediction."),
        Key("maximum", "max_prediction", NUMBER, "Their greatest prediction."),
    ],
)
REGRESSION_DESIGN = Record(
    "Regression design",
    "How the predictors of a unit become its row of the regression.",
    lambda design, **fields: SiteLayout(design=Design(**design), **fields),
    [
        Key("predictors", "predictors", NAMES, "All that were offered."),
        Key("used", "design.kept", list_of(INTEGER), "The places of those in use."),
        Key("means", "design.centre", list_of(NUMBER), "Their means on the plots."),
        Key("spatial", "is_spatial", BOOLEAN, "False for plain regression."),
        Key("stand_labels", "stands", list_of(LABEL), "The stands that hold plots."),
        Key("plot_area_m2", "plot_area_m2", optional(NUMBER), "The area that has the nugget."),
        Key("error_growth", "error_growth", ERROR_GROWTH, "Each row is divided by its root."),
        Key("trend", "trend", VECTOR, "The coefficients that give the prediction for that."),
        Key(
            "growth_column",
            "has_curvature_column",
            BOOLEAN,
            "Whether that growth has a column of its own.",
        ),
    ],
)
OBSERVATIONS = Record(
    "Observations",
    "The plots of a spatial linear model, with a row for each.",
    lambda sites, **fields: RandomField(Sites(**sites), **fields),
    [
        Key("xy_m", "sites.xy", MATRIX, "Positions."),
        Key("design", "sites.design", MATRIX, "The regression's columns."),
        Key("relative_nugget", "sites.noise", VECTOR, "Each plot's multiple of the nugget."),
        Key("stand", "sites.stand", POSITIONS, "Places in `stand_labels`, or -1."),
        Key("observed", "response", VECTOR, "The attribute, divided as the rows are."),
        Key("covariance", "parameters", COVARIANCE, "That of the errors."),
    ],
)
SPATIAL_MODEL = Record(
    "Spatial linear model",
    "The fitted spatial model of one attribute.",
    lambda **fields: restorer(SpatialRegressor, coordinates_=[])(
        **fields, parameters_=fields["field_"].parameters
    ),
    [
        KeyGroup("settings", SPATIAL_SETTINGS.keys),
        PREDICTORS,
        Key("regression", "layout_", REGRESSION_DESIGN, "Its columns."),
        Key("observations", "field_", OBSERVATIONS, "What it krigs from."),
        Key("never_negative", "never_negative_", BOOLEAN, "Whether predictions stop at zero."),
    ],
)

# Ridge regression.

RIDGE_MODEL = Record(
    "Ridge regression",
    "The fitted ridge regression of one attribute.",
    lambda regression_, **fields: restorer(ScreenedRidge)(
        regression_=BoundedRegression(**regression_), **fields
    ),
    [
        KeyGroup("settings", RIDGE_SETTINGS.keys),
        PREDICTORS,
        Key("used", "regression_.kept", POSITIONS, "The places of those that screening kept."),
        Key("lower_bounds", "regression_.lower_bounds", VECTOR, "Each is held above this."),
        Key("upper_bounds", "regression_.upper_bounds", VECTOR, "Each is held below this."),
        Key("coefficients", "regression_.coefficients", VECTOR, "In the predictors' own units."),
        Key("intercept", "regression_.intercept", NUMBER, "In the attribute's unit."),
        Key("minimum", "regression_.floor", NUMBER, "The least prediction."),
        Key("maximum", "regression_.ceiling", NUMBER, "The greatest prediction."),
        Key("penalty", "penalty_", NUMBER, "The one that the inner folds chose."),
        Key("error_variance", "error_variance_", NUMBER, "That of a typical prediction."),
        Key("typical_prediction", "typical_prediction_", NUMBER, "The plots' mean prediction."),
        Key(
            "error_growth", "error_growth_", NUMBER, "The share of the variance that grows with it."
        ),
    ],
)

# Estimators that are made of others.

SINGLE_MODEL = OneOf(
    {"spatial": (SpatialRegressor, SPATIAL_MODEL), "ridge": (ScreenedRidge, RIDGE_MODEL)}
)
PER_ATTRIBUTE = Record(
    "Model per attribute",
    "A separate fit for each attribute.",
    restorer(Columnwise),
    [
        Key("settings", "estimator", ESTIMATOR_SETTINGS, "Those of every fit."),
        Key("fits", "estimators_", by_name(optional(SINGLE_MODEL)), "Null on under two plots."),
    ],
)
JOINT_MODEL = OneOf(
    {
        "gaussian_process": (AutoRegressor, GAUSSIAN_PROCESS),
        "nearest_neighbours": (NeighbourImputer, NEAREST_NEIGHBOURS),
        "per_attribute": (Columnwise, PER_ATTRIBUTE),
    }
)
WITH_COVARIATES = Record(
    "Model with covariates",
    "A model that is fitted again, without a covariate, for the cells that lack it.",
    restorer(WithCovariates),
    [
        Key("settings", "estimator", ESTIMATOR_SETTINGS, "Those of every fit."),
        Key("covariate_columns", "covariates", by_name(NAMES), "The columns of each raster."),
        Key("rasters_used", "used_", NAMES, "The rasters that tell something on the plots."),
        Key("columns_unused", "unused_columns_", NAMES, "The columns of the others."),
        Key("plots", "plots_", TABLE, "The plots' predictors and reserved columns."),
        Key("observed", "observed_", TABLE, "Their attributes."),
        Key("further", "fit_tables_", by_name(optional(TABLE)), "Their `pooling` and `responses`."),
        Key("full_fit", "full_fit_", JOINT_MODEL, "The fit with all the covariates."),
    ],
)
SIDE_BY_SIDE = Record(
    "Models side by side",
    "A model of format 1, and the model of species and sizes that it was given on opening.",
    SideBySide,
    [
        Key("main", "main", JOINT_MODEL, "The stored model."),
        Key("added", "added", JOINT_MODEL, "The model of the further attributes."),
    ],
)
FITTED_ESTIMATOR = OneOf(
    {
        **JOINT_MODEL.kinds,
        "with_covariates": (WithCovariates, WITH_COVARIATES),
        "side_by_side": (SideBySide, SIDE_BY_SIDE),
    }
)
