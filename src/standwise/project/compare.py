"""The ``[compare]`` section."""

from typing import Any

from pydantic import Field, PositiveInt, ValidationInfo, field_validator

from standwise.project.model import choices
from standwise.project.section import Section, one_of

NO_STRATA = "none"


class CompareSettings(Section):
    """The models that ``compare`` scores.

    Setting any of the first six lists asks for every combination of their values, instead of the
    standard tables. A list that is not set then takes its one value from ``[model]``.
    """

    distances: list[str] | None = Field(default=None, min_length=1)
    """The k-NN distances to try."""
    k: list[PositiveInt] | None = Field(default=None, min_length=1)
    """The numbers of donors to try."""
    weights: list[str] | None = Field(default=None, min_length=1)
    """The weightings to try."""
    predictors: list[list[str]] | None = Field(default=None, min_length=1)
    """The sets of predictors to try, as a list of lists."""
    responses: list[list[str]] | None = Field(default=None, min_length=1)
    """The same for responses."""
    strata: list[str] | None = Field(default=None, min_length=1)
    """The columns to try as strata, or `none`."""
    methods: list[str] | None = None
    """Other methods: `regression`, `spatial`, `auto`, `ridge`. By default the first two."""
    folds: int | None = Field(default=None, ge=2)
    """The number of folds. By default the project's."""

    @property
    def is_cross(self) -> bool:
        """Whether every combination of the lists is asked for, instead of the standard tables."""
        lists = self.distances, self.k, self.weights, self.predictors, self.responses, self.strata
        return any(lists)

    @field_validator("distances", "k", "weights", "strata", "methods", mode="before")
    @classmethod
    def _one_value_is_a_list(cls, given: Any) -> Any:
        """Let a single value, such as ``k = 3``, stand for a list of one."""
        return [given] if isinstance(given, str | int) else given

    @field_validator("predictors", "responses", mode="before")
    @classmethod
    def _one_set_is_a_list(cls, given: Any) -> Any:
        """Return a plain list of names as a list of one set, and refuse an empty set."""
        if not isinstance(given, list) or not given:
            return given
        if [] in given:
            raise ValueError("A set is empty. Name at least one column in each.")
        return [given] if all(isinstance(name, str) for name in given) else given

    @field_validator("distances", "weights", "methods")
    @classmethod
    def _check_known(cls, given: list[str] | None, info: ValidationInfo) -> list[str] | None:
        """Refuse a name that ``[model]`` would refuse, and ``knn``, which is always compared."""
        known = choices()
        known["distances"] = known["distance"]
        known["methods"] = ["regression", *(name for name in known["method"] if name != "knn")]
        return given and [one_of(name, known[str(info.field_name)]) for name in given]
