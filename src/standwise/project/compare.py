"""The ``[compare]`` section."""

from typing import Any

from pydantic import Field, PositiveInt, field_validator

from standwise.project.section import Section, one_of

NO_STRATA = "none"


class CompareSettings(Section):
    """Setting any of the first six lists asks for their cross instead of the standard tables.

    A list that is not set then takes its one value from ``[model]``.
    """

    distances: list[str] | None = Field(default=None, min_length=1)
    """The k-NN distances to try."""
    k: list[PositiveInt] | None = Field(default=None, min_length=1)
    """The numbers of donors to try."""
    weights: list[str] | None = Field(default=None, min_length=1)
    """The weightings of donors to try."""
    predictors: list[list[str]] | None = Field(default=None, min_length=1)
    """The sets of predictors to try, as a list of lists."""
    responses: list[list[str]] | None = Field(default=None, min_length=1)
    """The sets of responses to try, for the distances that need them."""
    strata: list[str] | None = Field(default=None, min_length=1)
    """The plot or stand columns to try as strata; `none` is no strata."""
    methods: list[str] | None = None
    """Other methods to score: `regression`, or any of `[model]` but `knn`. By default regression,
    and `spatial` if plots have coordinates."""
    folds: int | None = Field(default=None, ge=2)
    """The number of folds. By default the project's."""

    @property
    def is_cross(self) -> bool:
        lists = self.distances, self.k, self.weights, self.predictors, self.responses, self.strata
        return any(lists)

    @field_validator("distances", "k", "weights", "strata", "methods", mode="before")
    @classmethod
    def _one_value_is_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str | int) else given

    @field_validator("predictors", "responses", mode="before")
    @classmethod
    def _one_set_is_a_list(cls, given: Any) -> Any:
        if not isinstance(given, list) or not given:
            return given
        if [] in given:
            raise ValueError("A set is empty. Name at least one column in each.")
        return [given] if all(isinstance(name, str) for name in given) else given

    @field_validator("distances")
    @classmethod
    def _known_distances(cls, given: list[str] | None) -> list[str] | None:
        from standwise.models.neighbours import DISTANCES

        return given and [one_of(name, DISTANCES) for name in given]

    @field_validator("methods")
    @classmethod
    def _known_methods(cls, given: list[str] | None) -> list[str] | None:
        from standwise.models.methods import METHODS

        known = [name for name in ("regression", *METHODS) if name != "knn"]
        return given and [one_of(name, known) for name in given]

    @field_validator("weights")
    @classmethod
    def _known_weights(cls, given: list[str] | None) -> list[str] | None:
        from standwise.models.neighbours import WEIGHTINGS

        return given and [one_of(name, WEIGHTINGS) for name in given]
