"""The estimators of model files in format 1, as today's."""

import re
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, clone

from standwise.models.applicability import Applicability, shrunk_space
from standwise.models.auto import AutoRegressor
from standwise.models.auto.attribute import Constant, MixedModel
from standwise.models.auto.scale import Scale
from standwise.models.auto.terms import Places, Terms
from standwise.models.columnwise import Columnwise
from standwise.models.neighbours import NeighbourImputer
from standwise.models.neighbours.forest import LeafSharing
from standwise.models.neighbours.pool import DonorPool, id_order
from standwise.models.neighbours.responses import DonorValues
from standwise.models.neighbours.spaces import Space
from standwise.models.ridge import BoundedRegression, ScreenedRidge
from standwise.models.spatial import Parameters, SpatialRegressor
from standwise.models.spatial.covariance import Sites
from standwise.models.spatial.field import RandomField
from standwise.models.spatial.layout import Design, SiteLayout
from standwise.models.spread import Spread

State = dict[str, Any]


def stand_label(position: int) -> str:
    """Stands were stored by their position, which must not pass for another stand's id."""
    return f"stand at position {position}"


def knn_from(state: State) -> NeighbourImputer:
    """The responses that steered the distance were not stored, but for their names."""
    settings, (predictors, attributes) = dict(state["search"]), state["columns"]
    ids = pd.Index(state["plot_ids"], name="plot_id")
    plots, order = pd.DataFrame(state["predictors"], ids, predictors, float), id_order(ids)
    y = pd.DataFrame(state["attributes"], ids, attributes, float)
    kind = Space if "axes" in state["measure"] else LeafSharing
    strata, xy = state["strata"], state["xy_m"]
    pool = DonorPool(
        plots.to_numpy()[order],
        kind(**_arrays(state["measure"])),
        strata and np.array(strata, object)[order],
        xy and np.array(xy, float)[order],
        settings["radius"],
    )
    weighted_by = {name: name.replace("lorey_height", "basal_area") for name in y}
    pooling = {name: y[by] for name, by in weighted_by.items() if by != name and by in y}
    said = " ".join(state["description"])
    steering = re.search(r"learned from (.*?), (?:and has|with) \d", said)
    return _fitted(
        NeighbourImputer(random_state=settings.pop("seed"), **settings),
        predictors,
        plots_=plots,
        donors_=DonorValues.of(y, pd.DataFrame(pooling)),
        y_is_frame_=True,
        responses_=pd.DataFrame(columns=steering[1].split(", ") if steering else [], dtype=float),
        ids_=np.asarray(ids),
        order_=order,
        pool_=pool,
        needs_strata_=False,
        is_paired_="paired with its complement" in said,
        errors=np.array(state["errors"], float),
    )


def spatial_from(state: State) -> Columnwise:
    model = Columnwise(SpatialRegressor(state["covariance"], smoothness=1.5, amounts=True))
    model.estimators_ = dict.fromkeys(state["attributes"])
    for name, fit in state["fits"].items():
        field, parameters = fit["field"], Parameters(**fit["parameters"])
        sites = Sites(**_arrays(field["sites"]))
        layout = SiteLayout(
            state["predictors"],
            Design(**fit["design"]),
            model.estimator.needs_positions,
            list(map(stand_label, range(sites.stand.max() + 1))),
            field["plot_area_m2"],
            Spread(*(field["spread"][it] for it in ("share", "power", "typical", "least", "most"))),
            np.array(fit["trend"]),
            sites.design.shape[1] > len(fit["trend"]),
        )
        model.estimators_[name] = _fitted(
            model.estimator,
            state["predictors"],
            coordinates_=[],
            layout_=layout,
            field_=RandomField(sites, np.array(field["response"]), parameters),
            parameters_=parameters,
            never_negative_=fit["never_negative"],
        )
    return model


def ridge_from(state: State) -> Columnwise:
    model = Columnwise(ScreenedRidge(random_state=state["seed"]))
    model.estimators_ = {
        name: fit
        and _fitted(
            model.estimator,
            state["predictors"],
            regression_=BoundedRegression(
                np.array(fit["kept"], np.intp),
                **_arrays({part: fit[part] for part in ("lowest", "highest", "coefficients")}),
                **{part: fit[part] for part in ("intercept", "floor", "ceiling")},
            ),
            penalty_=fit["penalty"],
            level_=fit["level"],
            variance_=np.nan if fit["variance"] is None else fit["variance"],
            growth_=fit["growth"],
        )
        for name, fit in state["models"].items()
    }
    return model


def auto_from(state: State, predictors: list[str]) -> AutoRegressor:
    plots = {name: part and np.array(part) for name, part in state["plots"].items()}
    numbers = plots["stand"]
    stands = None if numbers is None else list(map(stand_label, range(numbers.max() + 1)))
    return _fitted(
        AutoRegressor(state["seed"]),
        predictors,
        y_shape_=None,
        is_exact_=True,
        terms_=Terms(**state["terms"], stands=stands),
        plots_=Places(**plots),
        models_={name: _mixed_model(model) for name, model in state["models"].items()},
    )


def _mixed_model(state: State) -> Constant | MixedModel:
    if "scale" not in state:
        return Constant(**state)
    arrays = _arrays({name: state[name] for name in ("rows", "values")})
    arrays["scale"] = Scale(**state["scale"])
    return MixedModel(**state | arrays)


def estimator_from(method: str, state: State, predictors: list[str]) -> BaseEstimator:
    readers = {"knn": knn_from, "spatial": spatial_from, "ridge": ridge_from}
    return auto_from(state, predictors) if method == "auto" else readers[method](state)


def applicability_from(state: State) -> Applicability:
    plots = np.array(state["plots"], float)
    return Applicability(state["predictors"], DonorPool(plots, shrunk_space(plots)), state["limit"])


def _fitted(estimator: BaseEstimator, predictors: list[str], **state: Any) -> Any:
    model = clone(estimator)
    model.feature_names_in_, model.n_features_in_ = np.array(predictors, object), len(predictors)
    vars(model).update(state)
    return model


def _arrays(lists: State) -> State:
    return {name: np.array(values) for name, values in lists.items()}
