"""A validated model with all that it needs to map other lidar."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import pandas as pd

from standwise.errors import InputError
from standwise.inventory.model import Inventory
from standwise.inventory.validation import Validation
from standwise.io.las.catalog import CEILING_M
from standwise.io.sheets.headers import cell_text
from standwise.lidar.layers import DEFAULT_PAIR
from standwise.lidar.metrics import MetricOptions
from standwise.models.methods import METHODS
from standwise.notes import listing
from standwise.project import Project
from standwise.sources.covariates import Covariate
from standwise.sources.names import RESERVED_NAMES, as_predictor, without_canopy_gaps
from standwise.workflow.presentation import Presentation
from standwise.workflow.training import Training


@dataclass(frozen=True)
class SavedModel:
    """What ``model.json`` holds."""

    inventory: Inventory
    validation: Validation
    presentation: Presentation
    method: str
    options: MetricOptions | None
    """How its metrics were measured; None if they were made elsewhere."""
    ceiling_m: float
    crs: str | None
    unit_m: float
    cell_m: float
    stand_columns: tuple[str, ...]
    """The predictors that cells take from their stands."""
    strata: str | None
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

    @classmethod
    def fit(cls, model: Inventory, training: Training, validation: Validation) -> Self:
        project, sources = training.inputs.project, training.inputs.sources
        lidar, columns = sources.lidar, sources.columns
        options = lidar.info.options if lidar else None
        shown = Presentation.of(project, training.inputs.attributes)
        model.fit(training.X, training.survey).dissimilarity(training.X[:1])
        return cls(
            model,
            validation,
            shown.with_trees(training.survey.quantities),
            project.model.method,
            options and replace(options, families=options.families or DEFAULT_PAIR),
            project.lidar.ceiling if project.lidar else CEILING_M,
            columns.crs,
            columns.unit_m,
            lidar.grid.cell_m if lidar else float(np.sqrt(validation.plots["area_m2"].median())),
            tuple(name for name in model.predictors if name in columns.of_stands),
            project.model.strata if model.estimator_.is_imputer else None,
            tuple(raster.covariate for raster in sources.covariates),
            **_reading_settings(project),
        )

    @property
    def attributes(self) -> list[str]:
        return list(self.presentation.attributes)

    @property
    def metrics(self) -> list[str]:
        """What the lidar must give."""
        return [name for name in self.inventory.required_columns if name not in self.stand_columns]

    @property
    def method_sentences(self) -> list[str]:
        words = [METHODS[self.method].description] if self.method in METHODS else []
        if files := listing(one.name for one in self.covariates):
            words.append(f"The model is also given the values of {files}, where there are any.")
        return words

    def predict(self, X: pd.DataFrame, return_std: bool = False) -> Any:
        """A data frame of the attributes, in SI units, and if asked another of their errors.

        ``X`` has the model's predictors, and its covariates, in which NaN is a gap.
        It may have ``x`` and ``y`` in the model's CRS,
        ``area_m2``, ``stand`` (the id that the project gave it) and ``stratum``.
        """
        X = pd.DataFrame(X)
        needed = [*self.inventory.required_columns, *self.inventory.covariate_columns]
        lacking, taken = set(needed) - set(X.columns), set(RESERVED_NAMES) - {"x", "y", "area_m2"}
        X = X.rename(columns={it: as_predictor(it) for it in taken if as_predictor(it) in lacking})
        if absent := [name for name in needed if name not in X]:
            raise InputError(f"The model needs the columns {listing(absent, 40)}, which X lacks.")
        X = X.assign(**{axis: X[axis] * self.unit_m for axis in "xy" if axis in X})
        # The project read its labels as text, and pandas reads 12 as a number.
        labels = X.filter(["stand", "stratum"]).astype(object)
        X = X.assign(**labels.map(cell_text, na_action="ignore"))
        X = X.assign(**without_canopy_gaps(X[self.metrics])) if self.options else X
        mean, se = (it[self.attributes] for it in self.inventory.predict(X, return_std=True))
        return (mean, se) if return_std else mean


def _reading_settings(project: Project) -> dict[str, Any]:
    """Return the settings that shape the metrics, as fields of a ``SavedModel``."""
    if (lidar := project.lidar) is None:
        return {"classes": {}}
    return {
        "classes": {role: list(numbers) for role, numbers in lidar.classes.items()},
        "heights": lidar.heights,
        "ground": lidar.ground if isinstance(lidar.ground, str) else (str(lidar.ground),),
        "given_crs": project.crs,
        "bands": tuple(lidar.bands),
    }
