"""A validated model with all that it needs to map other lidar."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.field.growth.errors import growth_loadings
from standwise.field.shared_errors import SharedErrors
from standwise.inventory.model import Inventory
from standwise.inventory.validation import Validation
from standwise.io.las.catalog import CEILING_M
from standwise.io.sheets.headers import cell_text
from standwise.lidar.layers import DEFAULT_PAIR
from standwise.lidar.metrics import MetricOptions
from standwise.models.judgements import JUDGEMENTS
from standwise.models.methods import METHODS
from standwise.notes import Note, listing
from standwise.project import Project
from standwise.sources.covariates import Covariate
from standwise.sources.names import RESERVED_NAMES, as_predictor, without_canopy_gaps
from standwise.workflow.presentation import Presentation
from standwise.workflow.training import Training

OTHER_LIDAR = Note(
    "This is a saved model applied to other lidar. Its accuracy and errors were measured on its "
    "own plots and flight, and do not cover any difference in forest, sensor or season."
)


@dataclass(frozen=True)
class SavedModel:
    """A fitted and validated model, with the settings of its lidar, as ``model.json`` holds it."""

    inventory: Inventory
    """The fitted model itself."""
    validation: Validation
    presentation: Presentation
    """The title, units and labels of its results."""
    method: str
    options: MetricOptions | None
    """How its metrics were computed. It is None if they were made elsewhere."""
    ceiling_m: float
    crs: str | None
    """The CRS of its plots."""
    unit_m: float
    """The length of a unit of that CRS."""
    cell_m: float
    stand_columns: tuple[str, ...]
    """The predictors that cells take from their stands."""
    strata: str | None
    """The stand column within whose values donors are sought, if any."""
    covariates: tuple[Covariate, ...] = ()
    classes: dict[str, list[int]] | None = None
    """The project's class numbers by role. None if a release that did not save them wrote it."""
    heights: str = "elevation"
    ground: str | tuple[str, ...] = "auto"
    """How the ground was found, or the paths of the terrain rasters."""
    given_crs: str | None = None
    """The project's ``crs``, which may give the unit of Z."""
    bands: tuple[str, ...] = ()
    """The names that the project gave to the bands of its metric rasters."""
    lidar_kind: str | None = None
    """What its metrics came from. It is None without lidar, and if an earlier release wrote it."""
    pixel_m: float | None = None
    """The size of the pixels in which its canopy rasters were read."""
    canopy_unit: str | None = None
    """The unit that the project gave to its canopy rasters."""

    @classmethod
    def of(cls, model: Inventory, training: Training, validation: Validation) -> Self:
        """Return a fitted model with its shared errors, and with how its inputs were read."""
        project, sources = training.inputs.project, training.inputs.sources
        lidar, columns = sources.lidar, sources.columns
        model.shared_errors_ = SharedErrors.of(
            model.attributes,
            training.survey.trees,
            training.X.index,
            quantities=training.survey.quantities,
            dividing_height=training.survey.dividing_height,
            error_pcts=training.inputs.error_pcts,
        )
        if training.survey.projection is not None:
            growth = _growth_error(model, training)
            model.shared_errors_ = replace(model.shared_errors_, growth=growth)
        # The dissimilarity index is fitted on first use, and must be there when the model is saved.
        model.dissimilarity(training.X[:1])
        options = lidar.info.options if lidar else None
        if options is not None:
            options = replace(options, families=options.families or DEFAULT_PAIR)
        if lidar is not None:
            cell_m = lidar.grid.cell_m
        else:
            # Without lidar there are no cells yet. Any later ones get the median plot's area.
            cell_m = float(np.sqrt(validation.plots["area_m2"].median()))
        presentation = Presentation.of(project, training.inputs.attributes)
        presentation = replace(presentation, dates=training.dates)
        return cls(
            inventory=model,
            validation=validation,
            presentation=presentation.with_trees(training.survey.quantities),
            method=project.model.method,
            options=options,
            ceiling_m=project.lidar.ceiling if project.lidar else CEILING_M,
            crs=columns.crs,
            unit_m=columns.unit_m,
            cell_m=cell_m,
            stand_columns=tuple(name for name in model.predictors if name in columns.of_stands),
            strata=project.model.strata if model.estimator_.is_imputer else None,
            covariates=tuple(raster.covariate for raster in sources.covariates),
            lidar_kind=lidar.info.kind if lidar else None,
            pixel_m=lidar.info.pixel_m if lidar else None,
            **_reading_settings(project),
        )

    @property
    def attributes(self) -> list[str]:
        """The names of the attributes that it delivers."""
        return list(self.presentation.attributes)

    @property
    def metrics(self) -> list[str]:
        """The names of the metrics that the lidar must give."""
        return [name for name in self.inventory.required_columns if name not in self.stand_columns]

    @property
    def method_sentences(self) -> list[str]:
        """The sentences with which the report introduces the method."""
        sentences = [METHODS[self.method].description] if self.method in METHODS else []
        if self.covariates:
            files = listing(covariate.name for covariate in self.covariates)
            sentences.append(f"The model is also given the values of {files}, where there are any.")
        return sentences

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        """Predict the attributes of plots or cells, in metric units.

        Parameters
        ----------
        X
            A row for each plot or cell, with the model's predictors and its covariates, in which
            NaN is a gap. It may also have ``x`` and ``y`` in the model's CRS, ``area_m2``,
            ``stand`` (the id that the project gave it) and ``stratum``.
        return_std
            Whether to return the standard errors too.

        Returns
        -------
        pandas.DataFrame
            A column for each attribute. With ``return_std``, a second such table follows, which
            holds the standard errors.
        """
        mean, se = self.inventory.predict(self._as_model_inputs(pd.DataFrame(X)), return_std=True)
        mean, se = mean[self.attributes], se[self.attributes]
        return (mean, se) if return_std else mean

    def _as_model_inputs(self, X: pd.DataFrame) -> pd.DataFrame:
        """Return a user's table with the names, units and labels that the model was fitted on."""
        needed = [*self.inventory.required_columns, *self.inventory.covariate_columns]
        # Some column names, such as "group", are reserved for other uses than predicting. A
        # predictor of such a name was given an underscore. The user's x, y and area_m2 are always
        # the place and the size of a row, and so are never renamed.
        lacking = set(needed) - set(X.columns)
        reserved = set(RESERVED_NAMES) - {"x", "y", "area_m2"}
        renamed = {name: as_predictor(name) for name in reserved if as_predictor(name) in lacking}
        X = X.rename(columns=renamed)
        if absent := [name for name in needed if name not in X]:
            raise InputError(f"The model needs the columns {listing(absent, 40)}, which X lacks.")
        X = X.assign(**{axis: X[axis] * self.unit_m for axis in "xy" if axis in X})
        # The project read its labels as text, and pandas reads 12 as a number.
        labels = X.filter(["stand", "stratum"]).astype(object)
        X = X.assign(**labels.map(cell_text, na_action="ignore"))
        if self.options is None:
            return X
        # Standwise's own canopy metrics are missing where there is no canopy, and count as zero.
        return X.assign(**without_canopy_gaps(X[self.metrics]))


def _reading_settings(project: Project) -> dict[str, Any]:
    """Return the settings that shape the metrics, as fields of a ``SavedModel``."""
    if (lidar := project.lidar) is None:
        return {"classes": {}, "given_crs": project.crs}
    return {
        "classes": {role: list(numbers) for role, numbers in lidar.classes.items()},
        "heights": lidar.heights,
        "ground": lidar.ground if isinstance(lidar.ground, str) else (str(lidar.ground),),
        "given_crs": project.crs,
        "bands": tuple(lidar.bands),
        "canopy_unit": lidar.canopy_unit,
    }


def _growth_error(model: Inventory, training: Training) -> pd.DataFrame:
    """Return the loadings of the error of bringing the training plots to another year."""
    survey = training.survey
    assert survey.projection is not None
    return growth_loadings(
        survey.projection,
        model.attributes,
        training.X.index,
        JUDGEMENTS.period_sds,
        survey.dividing_height,
    )
