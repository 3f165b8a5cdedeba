"""A validated model with all that it needs to map other lidar."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from standwise.grid import Cells
from standwise.io.las.catalog import CEILING_M
from standwise.lidar.metrics import MetricOptions
from standwise.models.applicability import Applicability
from standwise.models.areas import Areas, ResidualErrors
from standwise.models.inventory import InventoryModel
from standwise.models.method import Units
from standwise.workflow.inputs.names import predictor_kind
from standwise.workflow.modelling.recipes import delivered_recipe, modelled_attributes
from standwise.workflow.modelling.training import Training
from standwise.workflow.modelling.validation import Validation, training_units
from standwise.workflow.presentation import Presentation


@dataclass(frozen=True)
class FittedModel:
    method: str
    options: MetricOptions | None
    """How its metrics were measured; None if they were made elsewhere."""
    ceiling_m: float
    presentation: Presentation
    crs: str | None
    unit_m: float
    cell_m: float
    model: InventoryModel
    errors: ResidualErrors | None
    """For a method that cannot give the errors of areas by itself."""
    applicability: Applicability
    stand_columns: tuple[str, ...]
    """The predictors that cells take from their stands."""
    strata: str | None
    plot_stands: dict[str, int]
    """The position among the stands of each plot's stand, as the model knows it."""
    validation: Validation

    @classmethod
    def fit(cls, training: Training, validation: Validation, cell_m: float) -> Self:
        inputs, recipe = training.inputs, delivered_recipe(training)
        project = inputs.project
        plots = training_units(training, [recipe])
        model = InventoryModel.fit(recipe, plots, modelled_attributes(training), training.trees)
        errors = None
        if not hasattr(model.method, "area_se"):
            errors = ResidualErrors.fit(plots, validation.observed, validation.held_out.mean)
        stands = np.full(len(plots), -1) if plots.stand is None else plots.stand
        return cls(
            project.model.method,
            project.lidar.options() if project.lidar and project.lidar.files else None,
            inputs.catalog.ceiling_m if inputs.catalog else CEILING_M,
            Presentation.of(project),
            inputs.crs,
            inputs.unit_m,
            cell_m,
            model,
            errors,
            Applicability.fit(model.as_seen(plots)),
            tuple(name for name in model.predictors if predictor_kind(inputs, name) == "stand"),
            project.model.strata if project.model.method == "knn" else None,
            dict(zip(plots.predictors.index, stands.tolist(), strict=True)),
            validation,
        )

    @property
    def attributes(self) -> list[str]:
        return list(self.validation.observed)

    @property
    def metrics(self) -> list[str]:
        """What the lidar must give."""
        return [name for name in self.model.columns if name not in self.stand_columns]

    def area_se(self, areas: Areas, cells: Cells, units: Units, mean: pd.DataFrame) -> pd.DataFrame:
        """The standard error of each area's mean of each map."""
        source: Any = self.errors or self.model.method
        share = self.model.open_ground.forest_share(units.predictors)
        return source.area_se(areas, cells, self.model.as_seen(units), mean, share)
