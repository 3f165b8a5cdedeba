"""The settings of a simulated inventory."""

import math
from dataclasses import dataclass

import numpy as np

from standwise.errors import InputError

_LIMITS = {
    "area_ha": (0.5, 20_000),
    "stands": (1, 20_000),
    "plots": (1, 20_000),
    "pulse_density": (0.05, 100),
    "seed": (0, math.inf),
    "spatial_sd": (0, 1),
    "spatial_range_m": (5, 2_000),
    "stand_sd": (0, 1),
    "understorey_share": (0, 1),
    "plot_radius_m": (2, 25),
    "position_error_m": (0, 10),
    "tile_m": (20, 2_000),
    "seed_tree_stands": (0, 20_000),
    "unvisited_share": (0, 1),
    "structures": (0, 20_000),
}
_MIN_MEAN_STAND_HA = 0.1


@dataclass(frozen=True)
class Scenario:
    """The settings of a simulated forest, its scan and its field survey.

    Equal settings always give equal data.
    """

    area_ha: float = 60.0
    """The area of all stands together."""
    stands: int = 30
    plots: int = 75
    pulse_density: float = 2.0
    """Laser pulses per square metre; a pulse gives up to four returns."""
    seed: int = 0
    spatial_sd: float = 0.10
    """Relative standard deviation of basal area that varies smoothly, unseen by the lidar."""
    spatial_range_m: float = 150.0
    """The distance over which the correlation of that smooth variation falls to 1/e."""
    stand_sd: float = 0.06
    """Relative standard deviation of basal area between stands, unseen by the lidar."""
    understorey_share: float = 0.4
    """The chance that an even-aged stand taller than 20 m has an understorey."""
    plot_radius_m: float = 11.28
    position_error_m: float = 1.0
    """Standard deviation of each recorded plot coordinate."""
    tile_m: int = 400
    seed_tree_stands: int = 0
    """The number of stands, the tallest first, that are cut to seed trees before the flight."""
    visit_before_felling: bool = True
    """Whether the crew measured the plots before that felling."""
    unvisited_share: float = 0.0
    """The share of plots that are in the plot sheet, but whose trees nobody measured."""
    structures: int = 0
    """The number of stands that hold a building or a bridge, which the scan classifies as such."""
    mapped_stems: bool = False
    """Whether the tree sheet has each stem's azimuth and distance from the plot's true centre."""

    def __post_init__(self) -> None:
        for name, (lowest, highest) in _LIMITS.items():
            value = getattr(self, name)
            if not lowest <= value <= highest:
                rule = (
                    f"from {lowest} to {highest:,}" if highest < math.inf else f"{lowest} or more"
                )
                raise InputError(f"The simulation's {name} is {value}, but it must be {rule}.")
        if self.area_ha / self.stands < _MIN_MEAN_STAND_HA:
            raise InputError(
                f"{self.stands} stands do not fit in {self.area_ha:g} ha: they must average at "
                f"least {_MIN_MEAN_STAND_HA} ha. Ask for fewer stands or a larger area."
            )

    def random(self, step: str, *part: int) -> np.random.Generator:
        """Return the random generator of one named step, or of one ``part`` of it, such as a tile.

        Each step has a separate stream, so that asking for more plots or pulses changes no tree.
        """
        return np.random.default_rng([self.seed, *step.encode(), *part])
