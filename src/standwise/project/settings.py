"""The whole project file."""

import re
import tomllib
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from standwise.errors import InputError
from standwise.io.within import within_files
from standwise.project.attributes import AttributeSettings
from standwise.project.compare import CompareSettings
from standwise.project.covariates import CovariateSettings
from standwise.project.field import PlotSettings, StandSettings, TreeSettings
from standwise.project.fvs import FvsSettings
from standwise.project.growth import GrowthSettings
from standwise.project.lidar import LidarSettings
from standwise.project.model import DiameterSettings, ModelSettings
from standwise.project.products import Products
from standwise.project.section import ProjectPath, Section
from standwise.project.stock import StockSettings


class Project(Section):
    """The settings of a project file, with its paths resolved.

    Each key and section of the file is an attribute, as listed on the manual's page of settings. A
    project cannot be changed, so use ``model_copy(update=...)`` to make one with other settings.
    """

    name: str = "Forest inventory"
    """The title of the report."""
    crs: str | None = None
    """The CRS of inputs that carry none, and for clouds in degrees or Web Mercator: `EPSG:2154`."""
    output: ProjectPath = Field(Path("results"), validate_default=True)
    """The folder for results."""
    units: Literal["metric", "us"] = "metric"
    """The units of the deliverables."""
    currency: str | None = None
    """The currency of the prices, such as `EUR`, which is shown with every value."""
    as_of: int | None = Field(default=None, ge=1950, le=2200)
    """The [year that the figures describe](growth.md). By default it is that of the field work."""
    lidar: LidarSettings | None = None
    earlier: LidarSettings | None = None
    covariates: list[CovariateSettings] = []
    plots: PlotSettings
    trees: TreeSettings | None = None
    growth: GrowthSettings | None = None
    products: Products = {}
    stands: StandSettings | None = None
    attributes: dict[str, AttributeSettings] = {}
    model: ModelSettings = ModelSettings()
    stock: StockSettings = StockSettings()
    diameters: DiameterSettings = DiameterSettings()
    compare: CompareSettings = CompareSettings()
    fvs: FvsSettings = FvsSettings()

    @model_validator(mode="after")
    def _check_has_tree_sheet(self) -> Self:
        """Refuse products and formulas in a project that has no trees to apply them to."""
        has_formulas = any(attribute.per_tree for attribute in self.attributes.values())
        if not self.trees and (self.products or has_formulas):
            raise ValueError("[products] and per_tree need a tree sheet. Add [trees].")
        return self

    @model_validator(mode="after")
    def _check_has_later_flight(self) -> Self:
        """Refuse an earlier flight in a project that has no other."""
        if self.earlier and not self.lidar:
            raise ValueError("[earlier] needs a later flight to be compared with. Add [lidar].")
        return self

    @field_validator("currency")
    @classmethod
    def _check_currency(cls, value: str | None) -> str | None:
        """Return the currency without any spaces around it, and refuse a rate such as EUR/m3."""
        if value and re.search(r"/|\bper\b", value):
            raise ValueError(f"'{value}' is a rate. Give only the currency, such as 'EUR'.")
        return (value or "").strip() or None

    @model_validator(mode="after")
    def _check_one_currency(self) -> Self:
        """Refuse a unit of value that contradicts the currency."""
        unit = self.attributes["value"].unit if "value" in self.attributes else None
        if self.currency and unit and not unit.casefold().startswith(self.currency.casefold()):
            raise ValueError(
                f"The currency is '{self.currency}', but the unit in [attributes.value] is "
                f"'{unit}'. Keep one of them."
            )
        return self

    @property
    def sheets(self) -> list[Path]:
        """The files of plots, trees, coefficients, stands, the mask and ``within``."""
        areas = [self.stands.file, self.stands.mask] if self.stands else []
        trees = [*self.trees.paths, self.trees.wood_density_file] if self.trees else []
        coefficients = [attribute.coefficients for attribute in self.attributes.values()]
        for flight in filter(None, (self.lidar, self.earlier)):
            areas += within_files(flight.within)
        return list(filter(None, [*self.plots.paths, *trees, *coefficients, *areas]))


def load_project(source: str | Path | Project) -> Project:
    """Read and check a project file.

    Parameters
    ----------
    source
        The path of the TOML file. A ``Project`` is returned as it is.

    Returns
    -------
    Project
        The settings, with relative paths taken from the file's folder.

    Raises
    ------
    InputError
        If the file cannot be read, or a setting is unknown or unusable.
    """
    if isinstance(source, Project):
        return source
    path = Path(source)
    try:
        given = tomllib.loads(path.read_text(encoding="utf-8-sig"))
        return Project.model_validate(given, context={"folder": path.absolute().parent})
    except OSError as error:
        raise InputError(
            f"Cannot read the project file {path}: {error.strerror}. `standwise init` writes one."
        ) from error
    except UnicodeDecodeError as error:
        raise InputError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from error
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs quotes, and paths need forward slashes."
        ) from error
    except ValidationError as error:
        raise InputError(f"{path}: {_describe_problems(error)}") from error


def _describe_problems(error: ValidationError) -> str:
    """Return a sentence on each setting that failed validation."""
    sentences = []
    for problem in error.errors():
        place = ".".join(str(part) for part in problem["loc"])
        if problem["type"] == "value_error":
            text = str(problem["ctx"]["error"])
            sentences.append(f"In '{place}': {text}" if place else text)
        elif problem["type"] == "missing":
            sentences.append(f"'{place}' is missing.")
        else:
            given = problem["input"]
            shown = "an address" if "://" in repr(given) else repr(given)  # It may be signed.
            sentences.append(f"'{place}' is {shown}. {problem['msg']}.")
    return " ".join(sentences)
