"""The numbers in the errors of areas that no plot can give, each with the evidence for it.

``docs/stands.md`` gives the coverage of the 90% intervals with and without each of the first six,
and the rules that need no number of their own. The numbers of the change between flights are the
prior of ``models.change``, and ``docs/change.md`` has their evidence. The last three are of growth.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Judgements:
    """The judgements in the errors of areas."""

    allowance_weight: float = 5.0
    """The errors are scaled to match those of held-out plots, and that scale is itself uncertain.
    The share added to the variance is this many times the scale's relative variance. For normal
    errors of one size, it is 10 / plots. Without it, totals are held too seldom."""
    max_allowance: float = 0.5
    """The greatest share that is so added, for an attribute that a few plots decide. Without it,
    the intervals of rare species grow wider, though they already hold too often."""

    unlike_error_sds: float = 0.5
    """The error of land that is wholly unlike the plots, in standard deviations of the plots.
    Without it, young stands without plots are held too seldom."""
    wholly_unlike_shortfall: float = 0.25
    """A canopy is wholly unlike the plots when it is lower than their lowest by this share. Without
    the errors of such land, the stems of young stands are missed more often than not."""

    error_per_density_doubling: float = 0.09
    """The relative error of an amount for each doubling or halving of the plots' pulse density.
    Without it, stands with an eighth of the pulses are held too seldom."""
    max_counted_density: float = 12.0
    """Pulses per square metre, above which metrics hardly change. Without it, errors would be
    added between two dense flights, where the intervals already hold."""

    seen_share_of_thinning: float = 0.85
    """The share of a partial cut that shows as fallen tops. The rest stood under the canopy."""
    seen_change_error: float = 0.18
    """The relative error of the growth, or of the partial cut, that two flights show."""
    unseen_growth_per_year: float = 0.0035
    """The error of a year's growth that lidar cannot see, as a share of the stock."""
    error_between_sensors: float = 0.07
    """The error of a change, as a share of the stock, if the flights cannot be made alike."""

    increment_sd_between_periods: float = 0.1
    death_sd_between_periods: float = 0.3
    ingrowth_sd_between_periods: float = 0.5
    """The shares by which a forest's increment, death and ingrowth differ between the years in
    which its plots were remeasured and other years. ``docs/growth.md`` has the evidence."""

    @property
    def period_sds(self) -> dict[str, float]:
        """Those three shares, by the name of the process."""
        return {
            "increment": self.increment_sd_between_periods,
            "death": self.death_sd_between_periods,
            "ingrowth": self.ingrowth_sd_between_periods,
        }


JUDGEMENTS = Judgements()
