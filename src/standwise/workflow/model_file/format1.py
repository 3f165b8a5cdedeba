"""Turn the JSON of a format 1 model into that of format 3.

Format 1 stored less than later ones. What follows from its contents, such as the meaning of each
attribute, is worked out here. What must be learned anew, such as the species and sizes of the stock
table, is left null, and is then fitted as the model is opened.

Throughout, ``stored`` is a piece of the old file, and the keys that are read from it are format 1's
own. ``keys.py`` and ``estimator_keys.py`` explain the new keys that they become.
"""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from standwise.attributes import ATTRIBUTES, Attribute, part_named, root_of
from standwise.field.attributes import available_attributes
from standwise.models.dissimilarity import shrunk_mahalanobis
from standwise.models.neighbours.pool import id_order
from standwise.sources.names import as_predictor, without_canopy_gaps
from standwise.survey import Survey
from standwise.units import STANDARD_ATTRIBUTES
from standwise.workflow.inputs.column_meanings import names_a_tree_mean, plot_column
from standwise.workflow.model_file.estimator_keys import DISTANCE
from standwise.workflow.model_file.format2 import rename_components
from standwise.workflow.model_file.keys import ATTRIBUTE
from standwise.workflow.model_file.values import MATRIX, Json, table_as_json


def migrate_format_1(file: Json) -> Json:
    """Return a whole format 1 file as the ``model`` of a format 3 one."""
    file = _free_reserved_names(_untagged(file))
    model, ground, shown = file["model"], file["model"]["open_ground"], file["presentation"]
    trees = _frame(model["trees"])
    # The record of open ground names every attribute, and also the columns of height and cover.
    attributes = [_attribute(name, shown["per_hectare"], trees) for name in ground["mean"]]
    by_name = {attribute.name: ATTRIBUTE.write(attribute) for attribute in attributes}
    cover = next((name for name in ground["lowest"] if name != ground["height"]), None)
    canopy_columns = [ground["height"], cover]
    observed = _frame(file["validation"]["observed"])
    delivered = {name: by_name[name] for name in observed}
    plots = _training_plots(file, observed.index, canopy_columns)
    if trees is not None:
        undelivered = [attribute for attribute in attributes if attribute.name not in observed]
        observed = observed.join(Survey(plots, trees).observed(undelivered))
    settings, estimator = ESTIMATORS[file["method"]](model["method"], model["predictors"])
    return {
        "settings": {
            "delivery": {
                "title": shown["title"],
                "units": shown["units"],
                "attributes": delivered,
                "class_width": shown["given_class_width"],
                "fvs": {key: shown[f"fvs_{key}"] for key in ("variant", "year", "species")},
            },
            "sources": _source_settings(file),
            "model": {
                "method": file["method"],
                "estimator": settings,
                "attributes": list(by_name.values()),
                "predictors": model["predictors"],
                "canopy_columns": canopy_columns,
                "uses_strata": True,
                "stock": None,
            },
        },
        "data": {
            "plots": table_as_json(plots),
            "observed": table_as_json(observed),
            "trees": _table(model["trees"]),
        },
        "fitted": {
            "training_plot_ids": model["plot_ids"],
            "estimator": estimator,
            "open_ground": _renamed(
                ground, lowest="trusted_from", height="height_column", plots="plot_ids"
            ),
            "reconciliation": {
                "tree_means": [attribute.name for attribute in attributes if attribute.is_size],
                "partitions": model["parts"],
                "qmd_range_cm": model["qmd_range"],
            },
            "tree_lists": None,
            "applicability": _applicability(file["applicability"]),
        },
        "validation": _validation(file["validation"]),
    }


def stand_label(position: int) -> str:
    """Return the label of a stand that was stored by its position. It cannot be a stand's id."""
    return f"stand at position {position}"


def _untagged(value: Json) -> Json:
    """Return JSON with each ``{"$float": "nan"}`` as a plain number."""
    if isinstance(value, list):
        return list(map(_untagged, value))
    if not isinstance(value, dict):
        return value
    if "$float" in value:
        return float(value["$float"])
    return {key: _untagged(item) for key, item in value.items()}


def _free_reserved_names(file: Json) -> Json:
    """Rename the predictors that are called ``stratum``, ``group`` or another reserved name."""
    model = file["model"]
    names = {name: as_predictor(name) for name in model["predictors"]}

    def rename(part: Json) -> Json:
        """Return some JSON with the predictors renamed, wherever they stand in it."""
        if isinstance(part, dict):
            return {rename(key): rename(value) for key, value in part.items()}
        if isinstance(part, list):
            return list(map(rename, part))
        return names.get(part, part)

    for holder in (file, model, model["method"], file["applicability"]):
        for key in holder.keys() & {"stand_columns", "predictors", "columns", "terms"}:
            holder[key] = rename(holder[key])
    return file


def _renamed(record: Json, **new_keys: str) -> Json:
    """Return a record with some keys renamed, each given as ``old_key="new_key"``."""
    return {new_keys.get(key, key): value for key, value in record.items()}


def _matrix(rows: Json) -> Json:
    """Return a list of rows as a matrix of format 3, or None for none."""
    return None if rows is None else MATRIX.write(np.array(rows, float))


def _frame(stored: Json) -> Any:
    """Return a stored table as a data frame, or None for none."""
    if stored is None:
        return None
    ids = stored["plot_ids"]
    return pd.DataFrame(stored["columns"], None if ids is None else pd.Index(ids, name="plot_id"))


def _table(stored: Json) -> Json:
    """Return a stored table as one of format 3, or None for none."""
    return None if stored is None else table_as_json(_frame(stored))


def _source_settings(file: Json) -> Json:
    """Return the settings that say how the lidar and the stands give the predictors."""
    metrics = file["options"] and _renamed(
        file["options"],
        cutoff_m="canopy_cutoff_m",
        cover_cutoff_m="cover_above_m",
        strata_m="strata_limits_m",
        dark_intensity="foliage_intensity",
        families="layer_families",
    )
    return {
        "crs": file["crs"],
        "crs_unit_m": file["unit_m"],
        "cell_size_m": file["cell_m"],
        "metrics": metrics,
        "highest_return_m": file["ceiling_m"],
        "stand_predictors": file["stand_columns"],
        "strata_column": file["strata"],
    }


def _training_plots(file: Json, used: pd.Index, canopy_columns: list[str | None]) -> pd.DataFrame:
    """Return the plots in use with their predictors, canopy, position and stand.

    Only the applicability held the predictors as the model took them, in the order of the ids.
    """
    sheet, applicability = _frame(file["validation"]["plots"]).loc[used], file["applicability"]
    sorted_ids = used[id_order(used)]
    plots = pd.DataFrame(applicability["plots"], sorted_ids, applicability["predictors"], float)
    canopy = [name for name in canopy_columns if name and name not in plots]
    places = sheet[["x", "y", "area_m2"]].astype(float)
    places[["x", "y"]] *= file["unit_m"]
    plots = plots.loc[used].join(without_canopy_gaps(sheet[canopy]).fillna(0))
    plots = plots.join(places.dropna(axis=1))
    positions = pd.Series(file["plot_stands"])
    stands = positions[positions >= 0].map(stand_label)  # A plot outside all stands had -1.
    return plots.assign(stand=stands) if len(stands) else plots


def _attribute(name: str, per_hectare: list[str], trees: pd.DataFrame | None) -> Attribute:
    """Return what a name meant. A plot column that was not known for a size was an amount.

    The name is one of three things:

    - a user's own plot column, which is an amount unless its name shows a mean of the trees;
    - a standard attribute with *selectors*, such as ``basal_area:softwood``, which keeps its stored
      values and is not summed from the trees again;
    - a plain standard attribute, which is summed from the trees if they give it and it is not of
      one canopy layer.
    """
    root = root_of(name, ATTRIBUTES)
    if root is None or root.name not in STANDARD_ATTRIBUTES:
        column = plot_column(name, "amount" if name in per_hectare else None)
        return replace(
            column, kind=column.kind or ("size" if names_a_tree_mean(name) else "amount")
        )
    first, *selectors = (part.strip() for part in name.split(":"))
    attribute = part_named(first, root, [], {})
    if selectors:  # which species a group held was not stored
        label = f"{root.label} ({', '.join(selectors)})"
        weight = root.weight and name.replace(root.name, root.weight, 1)
        return replace(attribute, name=name, label=label, weight=weight, per_tree=None)
    is_summed = (
        trees is not None and available_attributes(trees, [attribute]) and not attribute.trees.layer
    )
    return attribute if is_summed else replace(attribute, per_tree=None)


def _applicability(stored: Json) -> Json:
    """Return the dissimilarity index. Its distance was not stored, and is fitted again."""
    distance = DISTANCE.write(shrunk_mahalanobis(np.array(stored["plots"], float)))
    return {
        "predictors": stored["predictors"],
        "pool": {"predictor_values": _matrix(stored["plots"]), "distance": distance},
        "threshold": stored["limit"],
    }


def _validation(stored: Json) -> Json:
    """Return the held-out predictions, the scores and the diameter densities."""
    densities = {}
    for name, (centres, ids, observed, predicted) in stored["densities"].items():
        index = pd.Index(ids, name="plot_id")
        densities[name] = {
            "dbh_cm": centres,
            "observed": table_as_json(pd.DataFrame(observed, index, centres)),
            "predicted": table_as_json(pd.DataFrame(predicted, index, centres)),
        }
    return {
        "held_out": stored["scheme"],
        "all_plots": _table(stored["plots"]),
        "observed": _table(stored["observed"]),
        "predicted": _table(stored["held_out"]["mean"]),
        "standard_errors": _table(stored["held_out"]["se"]),
        "scores": _table(stored["scores"]),
        "diameter_scores": _table(stored["diameters"]),
        "diameter_densities": densities,
    }


def _stand_labels(positions: list[int]) -> list[str]:
    """Return a label for every position up to the highest, so that positions stay valid."""
    return [stand_label(position) for position in range(max(positions) + 1)]


def _gaussian_process(stored: Json, predictors: list[str]) -> tuple[Json, Json]:
    """Return the settings and the fit of the method ``auto``."""
    settings, terms, plots = {"seed": stored["seed"]}, stored["terms"], stored["plots"]
    kernel = {
        "canopy_predictors": terms["canopy"],
        "terrain_predictors": terms["terrain"],
        "scaling": terms["scaling"],
        "spatial_ranges_m": rename_components(terms["ranges_m"]),
        "plot_area_m2": terms["area_m2"],
        "stand_labels": None if plots["stand"] is None else _stand_labels(plots["stand"]),
    }
    inputs = {name: _matrix(plots[name]) for name in ("canopy", "terrain", "xy_m")}
    fit = {
        "kind": "gaussian_process",
        "settings": settings,
        "predictors": predictors,
        "kernel": kernel,
        "plots": inputs | {"stand": plots["stand"], "relative_noise": plots["noise"]},
        "exact": True,
        "attributes": {name: _attribute_model(model) for name, model in stored["models"].items()},
    }
    return {"kind": "gaussian_process", **settings}, fit


def _attribute_model(stored: Json) -> Json:
    """Return one attribute's Gaussian process, or its plain mean if it had no process."""
    if "scale" not in stored:
        return {"kind": "mean", **_renamed(stored, plots="plot_count")}
    transform = _renamed(
        stored["scale"], centre="mean", spread="sd", least="minimum", most="maximum"
    )
    return {
        "kind": "process",
        "plot_rows": stored["rows"],
        "observed": stored["values"],
        "transform": transform,
        "variances": rename_components(stored["variances"]),
        "bias_factor": stored["ratio"],
        "error_factor": stored["se_factor"],
    }


def _nearest_neighbours(stored: Json, _: list[str]) -> tuple[Json, Json]:
    """Return the settings and the fit of the method ``knn``."""
    settings = _renamed(stored["search"], radius="radius_m", trees="trees_per_response")
    predictors, attributes = stored["columns"]
    ids = pd.Index(stored["plot_ids"], name="plot_id")
    plots, order = pd.DataFrame(stored["predictors"], ids, predictors, float), id_order(ids)
    observed = pd.DataFrame(stored["attributes"], ids, attributes, float)
    # Of the tree means, only Lorey's height was weighted: by the basal area of the same trees.
    weights = []
    for name in attributes:
        weighted_by = name.replace("lorey_height", "basal_area")
        is_weighted = weighted_by != name and weighted_by in observed
        weights.append(observed[weighted_by].tolist() if is_weighted else None)
    # Of the responses that steered the distance, only the names were stored, in a sentence.
    description = " ".join(stored["description"])
    steering = re.search(r"learned from (.*?), (?:and has|with) \d", description)
    responses = pd.DataFrame(columns=steering[1].split(", ") if steering else [], dtype=float)
    fit = {
        "kind": "nearest_neighbours",
        "settings": settings,
        "predictors": predictors,
        "plots": table_as_json(plots),
        "plot_ids": stored["plot_ids"],
        "tie_order": order.tolist(),
        "responses": table_as_json(responses),
        "responses_paired": "paired with its complement" in description,
        "forest_seed": settings["seed"],
        "pool": {
            "predictor_values": _matrix(plots.to_numpy()[order]),
            "distance": _distance(stored["measure"]),
            "strata": stored["strata"] and [stored["strata"][row] for row in order],
            "xy_m": stored["xy_m"] and _matrix([stored["xy_m"][row] for row in order]),
            "radius_m": settings["radius_m"],
        },
        "donor_values": {
            "attributes": attributes,
            "observed": _matrix(observed.to_numpy()),
            "weights": weights,
        },
        "standard_errors": stored["errors"],
    }
    return {"kind": "nearest_neighbours", **settings}, fit


def _distance(stored: Json) -> Json:
    """Return a k-NN distance, which is either a projection or a random forest."""
    if "axes" in stored:
        return {"kind": "projection", "centre": stored["centre"], "axes": _matrix(stored["axes"])}
    nodes = _renamed(stored, spread="sd", feature="split_predictor", threshold="split_value")
    return {"kind": "forest", **nodes}


def _spatial(stored: Json, _: list[str]) -> tuple[Json, Json]:
    """Return the settings and the fit of the method ``spatial``."""
    settings = {
        "covariance": stored["covariance"],
        "fixed_smoothness": 1.5,  # Format 1 had no other.
        "errors_may_grow": True,
    }
    fits = dict.fromkeys(stored["attributes"])
    for name, fit in stored["fits"].items():
        field, sites = fit["field"], fit["field"]["sites"]
        regression = {
            "predictors": stored["predictors"],
            "used": fit["design"]["kept"],
            "means": fit["design"]["centre"],
            "spatial": stored["covariance"] != "none",
            "stand_labels": _stand_labels(sites["stand"]),
            "plot_area_m2": field["plot_area_m2"],
            "error_growth": _renamed(field["spread"], least="minimum", most="maximum"),
            "trend": fit["trend"],
            "growth_column": len(sites["design"][0]) > len(fit["trend"]),
        }
        observations = {
            "xy_m": _matrix(sites["xy"]),
            "design": _matrix(sites["design"]),
            "relative_nugget": sites["noise"],
            "stand": sites["stand"],
            "observed": field["response"],
            "covariance": _renamed(fit["parameters"], covariance="family", range="range_m"),
        }
        fits[name] = {
            "kind": "spatial",
            "settings": settings,
            "predictors": stored["predictors"],
            "regression": regression,
            "observations": observations,
            "never_negative": fit["never_negative"],
        }
    return _per_attribute({"kind": "spatial", **settings}, fits)


def _ridge(stored: Json, _: list[str]) -> tuple[Json, Json]:
    """Return the settings and the fit of the method ``ridge``."""
    settings, fits = {"seed": stored["seed"]}, dict.fromkeys(stored["models"])
    for name, fit in stored["models"].items():
        if fit is not None:
            fits[name] = {
                "kind": "ridge",
                "settings": settings,
                "predictors": stored["predictors"],
                "used": fit["kept"],
                "lower_bounds": fit["lowest"],
                "upper_bounds": fit["highest"],
                "coefficients": fit["coefficients"],
                "intercept": fit["intercept"],
                "minimum": fit["floor"],
                "maximum": fit["ceiling"],
                "penalty": fit["penalty"],
                "error_variance": "nan" if fit["variance"] is None else fit["variance"],
                "typical_prediction": fit["level"],
                "error_growth": fit["growth"],
            }
    return _per_attribute({"kind": "ridge", **settings}, fits)


def _per_attribute(settings: Json, fits: Json) -> tuple[Json, Json]:
    """Return the settings and the fit of a method that fits each attribute separately."""
    return settings, {"kind": "per_attribute", "settings": settings, "fits": fits}


ESTIMATORS = {
    "auto": _gaussian_process,
    "knn": _nearest_neighbours,
    "spatial": _spatial,
    "ridge": _ridge,
}
"""For each method, the function that converts its stored fit, given the predictors' names."""
