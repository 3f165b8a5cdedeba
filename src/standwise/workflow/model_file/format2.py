"""Turn the JSON of a format 2 model into that of format 3.

Format 2 stored each object as ``{"$object": [class name, fields]}``, with the names that the code
of release 0.2.0 had. Those names are frozen here, and have nothing to do with today's code.
"""

from dataclasses import dataclass
from typing import Any

from standwise.workflow.model_file.values import Json

KERNEL_COMPONENTS = {
    "curve": "matern",
    "near": "short_range",
    "far": "long_range",
    "interplay": "interaction",
}
"""The name in format 3 of each kernel component that formats 1 and 2 named otherwise."""


@dataclass(frozen=True)
class OldClass:
    """Where the fields of one class of format 2 go."""

    keys: str
    """Words of the form ``old_field>new_key``, or one name where the two are the same.

    A dot in the old field reaches into an inner object, and one in the new key into a section. So
    ``presentation.title>settings.title`` moves the presentation's title into the section
    ``settings``. Fields that are not listed are dropped.
    """
    kind: str | None = None
    """The ``kind`` that tells it from its alternatives, if it has any."""


SETTINGS = {
    "AutoRegressor": OldClass(
        "random_state>seed covariates>covariate_columns for_areas>averages_variances "
        "parts>shared_variance",
        "gaussian_process",
    ),
    "NeighbourImputer": OldClass(
        "random_state>seed distance k weights axes radius>radius_m trees>trees_per_response",
        "nearest_neighbours",
    ),
    "SpatialRegressor": OldClass(
        "covariance estimation partial_sill>fixed_partial_sill nugget>fixed_nugget "
        "range>fixed_range_m smoothness>fixed_smoothness amounts>errors_may_grow",
        "spatial",
    ),
    "ScreenedRidge": OldClass("random_state>seed significance redundancy margin folds", "ridge"),
}
"""The estimators before they are fitted."""

CLASSES = {
    "SavedModel": OldClass(
        """
        presentation.title>settings.delivery.title
        presentation.units>settings.delivery.units
        presentation.attributes>settings.delivery.attributes
        presentation.given_class_width>settings.delivery.class_width
        presentation.fvs>settings.delivery.fvs
        presentation.equations>settings.delivery.equations
        crs>settings.sources.crs
        unit_m>settings.sources.crs_unit_m
        cell_m>settings.sources.cell_size_m
        options>settings.sources.metrics
        ceiling_m>settings.sources.highest_return_m
        stand_columns>settings.sources.stand_predictors
        strata>settings.sources.strata_column
        covariates>settings.sources.covariates
        method>settings.model.method
        inventory.estimator>settings.model.estimator
        inventory.seed>settings.model.seed
        inventory.attributes>settings.model.attributes
        inventory.responses>settings.model.responses
        inventory.predictors>settings.model.predictors
        inventory.canopy>settings.model.canopy_columns
        inventory.covariates>settings.model.covariate_columns
        inventory.is_stratified>settings.model.uses_strata
        inventory.stock>settings.model.stock
        inventory.plots_>data.plots
        inventory.observed_>data.observed
        inventory.lists_.trees>data.trees
        inventory.donors_>fitted.training_plot_ids
        inventory.estimator_>fitted.estimator
        inventory.open_ground_>fitted.open_ground
        inventory.agreement_>fitted.reconciliation
        inventory.lists_>fitted.tree_lists
        inventory.applicability_>fitted.applicability
        validation
        """
    ),
    "Attribute": OldClass(
        "name label kind unit is_converted>converted per_tree>tree_column weight>weighted_by power "
        "thickest>thickest_per_ha is_stock>needs_canopy is_timber>timber whole>part_of "
        "split>partition trees.species>species trees.dbh_cm>dbh_range_cm trees.layer>canopy_layer "
        "trees.live>live"
    ),
    "MetricOptions": OldClass(
        "cutoff_m>canopy_cutoff_m cover_cutoff_m>cover_above_m strata_m>strata_limits_m "
        "dark_intensity>foliage_intensity families>layer_families"
    ),
    "Band": OldClass("name>column number own_name>description classes>codes"),
    "Covariate": OldClass("name>file band_count>bands_in_file bands"),
    "StockClasses": OldClass("species sizes_cm>dbh_limits_cm"),
    "OpenGround": OldClass(
        "lowest>trusted_from height>height_column plots>plot_ids mean sd timber>timber_attributes "
        "regeneration_m>timber_from_m"
    ),
    "Agreement": OldClass(
        "sizes>tree_means parts>partitions qmd_range>qmd_range_cm gains>bias_factors"
    ),
    "TreeLists": OldClass("plot_ids>donor_ids search"),
    "DonorSearch": OldClass("terms>kernel plots diameters species"),
    "Composition": OldClass("scores amount>totals variances"),
    "Applicability": OldClass("predictors pool limit>threshold"),
    "Validation": OldClass(
        "scheme>held_out plots>all_plots observed predicted se>standard_errors scores "
        "diameters>diameter_scores stock>stock_scores densities>diameter_densities"
    ),
    "AutoRegressor": OldClass(
        "feature_names_in_>predictors terms_>kernel plots_>plots is_exact_>exact "
        "models_>attributes",
        "gaussian_process",
    ),
    "Terms": OldClass(
        "canopy>canopy_predictors terrain>terrain_predictors scaling ranges_m>spatial_ranges_m "
        "area_m2>plot_area_m2 stands>stand_labels covariates>covariate_scaling"
    ),
    "CovariateScaling": OldClass("scaling slopes>fill_slopes unexplained>fill_variances"),
    "Places": OldClass(
        "canopy terrain xy_m stand noise>relative_noise covariates unknown>gap_variance"
    ),
    "MixedModel": OldClass(
        "rows>plot_rows values>observed scale>transform variances ratio>bias_factor "
        "se_factor>error_factor",
        "process",
    ),
    "Constant": OldClass("plots>plot_count mean sd", "mean"),
    "Scale": OldClass("power shift centre>mean spread>sd least>minimum most>maximum"),
    "NeighbourImputer": OldClass(
        "feature_names_in_>predictors plots_>plots ids_>plot_ids order_>tie_order "
        "responses_>responses is_paired_>responses_paired seed_>forest_seed pool_>pool "
        "donors_>donor_values errors>standard_errors",
        "nearest_neighbours",
    ),
    "DonorPool": OldClass(
        "predictors>predictor_values measure>distance strata xy>xy_m radius>radius_m"
    ),
    "DonorValues": OldClass("names>attributes values>observed pooling>weights"),
    "Space": OldClass("centre axes", "projection"),
    "LeafSharing": OldClass(
        "centre spread>sd roots feature>split_predictor threshold>split_value children", "forest"
    ),
    "SpatialRegressor": OldClass(
        "feature_names_in_>predictors layout_>regression field_>observations "
        "never_negative_>never_negative",
        "spatial",
    ),
    "SiteLayout": OldClass(
        "predictors design.kept>used design.centre>means is_spatial>spatial stands>stand_labels "
        "plot_area_m2 spread>error_growth trend is_bent>growth_column"
    ),
    "Spread": OldClass("share power typical least>minimum most>maximum"),
    "RandomField": OldClass(
        "sites.xy>xy_m sites.design>design sites.noise>relative_nugget sites.stand>stand "
        "response>observed parameters>covariance"
    ),
    "Parameters": OldClass(
        "covariance>family partial_sill nugget range>range_m smoothness stand_variance"
    ),
    "ScreenedRidge": OldClass(
        "feature_names_in_>predictors regression_.kept>used regression_.lowest>lower_bounds "
        "regression_.highest>upper_bounds regression_.coefficients>coefficients "
        "regression_.intercept>intercept regression_.floor>minimum regression_.ceiling>maximum "
        "penalty_>penalty variance_>error_variance level_>typical_prediction growth_>error_growth",
        "ridge",
    ),
    "Columnwise": OldClass("estimator>settings estimators_>fits", "per_attribute"),
    "AroundGaps": OldClass(
        "estimator>settings covariates>covariate_columns "
        "used_>rasters_used "
        "idle_columns_>columns_unused plots_>plots y_>observed extras_>further whole_>full_fit",
        "with_covariates",
    ),
}
"""Where the fields of each class go, by its name in format 2. Its estimators are fitted."""


def migrate_format_2(model: Json) -> Json:
    """Return the ``model`` of a format 2 file in format 3."""
    migrated = _migrate(model)
    if migrated["settings"]["model"]["estimator"]["kind"] == "other":
        migrated["fitted"]["estimator"] = None
    densities = migrated["validation"]["diameter_densities"]
    for name, tables in densities.items():
        densities[name] = dict(zip(("dbh_cm", "observed", "predicted"), tables, strict=True))
    return migrated


def rename_components(by_component: dict[str, Any]) -> dict[str, Any]:
    """Return values by kernel component under the components' names in format 3."""
    return {KERNEL_COMPONENTS.get(name, name): value for name, value in by_component.items()}


def _migrate(value: Json) -> Json:
    """Return any value of format 2 without its tags, such as ``$array``.

    A *tag* is the key of a dictionary that says what type its content had. For example,
    ``{"$tuple": [1, 2]}`` becomes ``[1, 2]``.
    """
    if isinstance(value, list):
        return list(map(_migrate, value))
    if not isinstance(value, dict):
        return value
    match next(iter(value.items()), None):
        case "$float", text:
            return text
        case "$tuple", items:
            return _migrate(items)
        case "$dict", pairs:
            return {name: _migrate(item) for name, item in pairs}
        case "$array", [items, _, shape]:
            values = [_migrate(item) if isinstance(item, dict) else item for item in items]
            return values if len(shape) == 1 else {"shape": shape, "values": values}
        case (("$column" | "$index"), [values, _]):
            return _migrate(values)
        case "$frame", [columns, index, names]:
            return _migrate_table(columns, index, _migrate(names))
        case "$object", [class_name, fields]:
            return _migrate_object(class_name, fields)
    return {name: _migrate(item) for name, item in value.items()}


def _migrate_object(class_name: str, fields: Json) -> Json:
    """Return an object as the record that format 3 has for its class."""
    if class_name not in CLASSES:  # an estimator from outside the package
        plain = {
            name: value for name, value in fields.items() if not isinstance(value, dict | list)
        }
        return {"kind": "other", "parameters": plain}
    if class_name not in SETTINGS:
        return _moved_fields(CLASSES[class_name], fields)
    settings = _moved_fields(SETTINGS[class_name], fields)
    if "feature_names_in_" not in fields:  # it was not fitted
        return settings
    del settings["kind"]
    return _moved_fields(CLASSES[class_name], fields) | {"settings": settings}


def _moved_fields(old_class: OldClass, fields: Json) -> Json:
    """Return an object's fields under their new keys. One that it lacks is left to its default."""
    record: Json = {"kind": old_class.kind} if old_class.kind else {}
    for word in old_class.keys.split():
        old_field, _, new_key = word.partition(">")
        *parts, field = old_field.split(".")
        holder = fields
        for part in parts:
            if holder[part]:
                _, holder = holder[part]["$object"]
            else:
                holder = {field: None}  # An inner object that is null makes its fields null.
        if field not in holder:
            continue
        *sections, key = (new_key or old_field).split(".")
        section = record
        for name in sections:
            section = section.setdefault(name, {})
        section[key] = _migrate(holder[field])
        if key in ("variances", "spatial_ranges_m"):
            section[key] = rename_components(section[key])
    return record


def _migrate_table(columns: list[Json], index: Json, names: list[Json]) -> Json:
    """Return a data frame's columns, index and column names as a table of format 3."""
    labels, index_name = index["$index"]
    index_column = _migrate_column(index_name, labels)
    return {
        "rows": len(index_column["values"]),
        "index": index_column,
        "columns": [_migrate_column(*pair) for pair in zip(names, columns, strict=True)],
    }


def _migrate_column(name: Json, column: Json) -> Json:
    """Return a column with its type, which was a NumPy or pandas one such as ``<f8`` or ``str``."""
    (content,) = column.values()
    # Each column has one tag, whose content is its values and then their type. The signs in front
    # of a NumPy type give only the order of the bytes.
    dtype = content[1].lstrip("<>|").lower()
    types = {"f": "number", "i": "integer", "u": "integer", "b": "boolean", "s": "text"}
    return {"name": name, "type": types.get(dtype[0], "label"), "values": _migrate(column)}
