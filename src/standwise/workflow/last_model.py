"""Find what a run may take over from the last run into the same folder.

Each run leaves a checkpoint with digests of all that went into its validation and its fit. If the
next run has the same digests, it takes those from the ``model.json`` among the results. The digests
are of the values that the models are given, and not of settings, so a new setting needs no entry.
"""

import hashlib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import scipy
import sklearn

import standwise
from standwise.inventory.model import Inventory
from standwise.inventory.validation import DELIVERED, Validation
from standwise.io.checkpoints import digest, load_checkpoint, save_checkpoint
from standwise.io.files import fingerprint
from standwise.io.staging import cache_folder
from standwise.workflow.fitting import ValidationPlan
from standwise.workflow.model_file import load_checked_model
from standwise.workflow.training import Training


class Reusable(NamedTuple):
    """The work of the last run that still holds. Each part is None if it must be done again."""

    validation: Validation | None = None
    inventory: Inventory | None = None


@dataclass(frozen=True)
class LastModel:
    """The place of the last run's model, and the digests that it needs to serve this run."""

    output: Path
    validation_digest: str | None
    """It is None for a method from outside the package, whose code may have changed."""
    fit_digest: str

    @classmethod
    def of(cls, training: Training, plan: ValidationPlan) -> Self:
        """Work out the digests of a run. The fit differs only in knowing the stands by name."""
        is_own = type(plan.models[DELIVERED].estimator).__module__.startswith("standwise.")
        of_validation = _validation_digest(plan) if is_own else None
        of_fit = digest(str(of_validation), training.X.filter(["stand"]))
        return cls(training.inputs.project.output, of_validation, of_fit)

    def reusable(self) -> Reusable:
        """Return the last run's validation and fitted model, as far as they are this run's too."""
        _, last = load_checkpoint(self._checkpoint) or (None, {})
        model_file = self.output / "model.json"
        is_same = self.validation_digest and last.get("validation") == self.validation_digest
        if not (is_same and last["file"] == fingerprint(model_file)):
            return Reusable()
        model = load_checked_model(model_file)
        return Reusable(
            model.validation, model.inventory if last["fit"] == self.fit_digest else None
        )

    def remember(self, model_file: Path) -> None:
        """Note that this file, once it is among the results, has the work of these digests."""
        digests = {"validation": self.validation_digest, "fit": self.fit_digest}
        self._checkpoint.parent.mkdir(parents=True, exist_ok=True)
        save_checkpoint(self._checkpoint, {}, digests | {"file": fingerprint(model_file)})

    @property
    def _checkpoint(self) -> Path:
        return cache_folder(self.output).with_name("model")


def _validation_digest(plan: ValidationPlan) -> str:
    """Return a digest of the code, the models, the plots, and the trees as each fold sees them."""
    training, survey, delivered = plan.training, plan.training.survey, plan.models[DELIVERED]
    attributes = [*training.inputs.attributes, *delivered.attributes, *delivered.responses]
    settings = [{name: model.get_params() for name, model in plan.models.items()}, plan.scoring]
    parts = [_code_digest(), repr([settings, attributes]).encode(), training.X, training.folds]
    parts += [survey.observed(attributes), pd.DataFrame(survey.dividing_height)]
    if survey.trees is not None:
        parts.append(survey.trees)
        # These stand for the equations, height curves and growth that a fold learns again.
        for fold in np.unique(training.folds):
            of_fold = survey.without(training.X.index[training.folds == fold])
            if of_fold is not survey and of_fold.trees is not None:
                parts.append(digest(of_fold.trees.select_dtypes(["number", "bool"])))
    return digest(*parts)


@cache
def _code_digest() -> str:
    """Return a digest of the package's code, and of the releases of its numerical libraries."""
    versions = [library.__version__ for library in (np, pd, scipy, sklearn)]
    hasher = hashlib.sha256(repr(versions).encode())
    for path in sorted(Path(standwise.__file__).parent.rglob("*.py")):
        hasher.update(path.read_bytes())
    return hasher.hexdigest()
