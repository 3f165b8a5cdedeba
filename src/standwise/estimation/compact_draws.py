"""The draws of every stand's error, in a form that is small enough for a web page.

All the draws are kept, since an interval from fewer of them would differ by chance from that of a
group of the same stands. They are kept coarsely instead, in two parts:

- The *components* are the principal components of the stands' draws. They hold the errors that
  many stands share, which would not average out of a sum if they were rounded.
- The *residual* draws are rounded to a few *levels*, the fewer the more stands there are. That adds
  a noise that is nearly independent between stands, and whose variance is known.

The local factor is left out, because its variances add and not its draws.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from standwise.estimation.joint_error import STANDS_PER_READ, Factor, JointError, factor_draws
from standwise.estimation.true_values import TINY, root_mean_square
from standwise.models.draws import DRAW_COUNT, Draws
from standwise.models.frame import Indices

COMPONENT_COUNT = 12
STANDS_FOR_COMPONENTS = 256
LOADINGS_PER_SD = 32
"""A loading is a whole number of such parts of the stand's standard error."""
MAX_WORDS = 750_000
"""Levels are given up until the residuals fit in so many words, or only three levels are left."""
FEWEST_DRAWS_PER_WORD, MOST_DRAWS_PER_WORD = 5, 19
"""A *word* is a number below 2³¹ whose digits are draws. These leave 73 and 3 levels."""


@dataclass(frozen=True)
class CompactDraws:
    """The draws of some stands. Unless told otherwise, arrays start with stands by attributes.

    A stand's draws are ``loading_unit * loadings @ components + step * (digits - middle level)``.
    """

    components: Draws
    """Attributes by components by draws."""
    levels: int
    draws_per_word: int
    loadings: NDArray[np.int32]
    loading_unit: Draws
    words: NDArray[np.int32]
    """The packed draws, as numbers in the base ``levels``, with the first draw as the last
    digit."""
    step: Draws
    rounding_variance: Draws

    @classmethod
    def of(cls, error: JointError, stands: Indices, columns: Indices) -> Self:
        """Return the draws of some mapped stands, in the attributes at these positions."""
        factors = [factor for factor in error.factors if factor.source != "local"]

        def draws_of(some: Indices) -> Draws:
            return (error.model_draws(some) + factor_draws(factors, some))[columns]

        sample = draws_of(stands[:: math.ceil(len(stands) / STANDS_FOR_COMPONENTS)])
        components = _components(sample, factors, stands, columns)

        needed = math.ceil(len(stands) * len(columns) * DRAW_COUNT / MAX_WORDS)
        draws_per_word = min(max(needed, FEWEST_DRAWS_PER_WORD), MOST_DRAWS_PER_WORD)
        levels = int(2 ** (31 / draws_per_word))
        batches = []
        for start in range(0, len(stands), STANDS_PER_READ):
            draws = draws_of(stands[start : start + STANDS_PER_READ])
            unit = root_mean_square(draws) / LOADINGS_PER_SD
            loadings = np.rint(draws @ components.mT / (DRAW_COUNT * unit + TINY))
            draws -= unit * loadings @ components
            digits, step, variance = _rounded(draws, levels)
            words = _words(digits, levels, draws_per_word)
            batches.append((loadings.astype(np.int32), unit[..., 0], words, step, variance))
        arrays = (np.concatenate(parts, 1).swapaxes(0, 1) for parts in zip(*batches, strict=True))
        return cls(components, levels, draws_per_word, *arrays)


def _components(sample: Draws, factors: list[Factor], stands: Indices, columns: Indices) -> Draws:
    """Return the components, which are uncorrelated and have a mean square of one.

    The first span the factors of extrapolation. Those may be most of the error of a few stands, and
    yet be too rare to show in the sample.
    """
    rare = [
        np.broadcast_to(factor.draws, (factor.loadings.shape[1], DRAW_COUNT))[columns, None]
        for factor in factors
        if factor.source == "extrapolation" and factor.loadings[stands][:, columns].any()
    ]
    principal = np.linalg.svd(sample / (root_mean_square(sample) + TINY), full_matrices=False).Vh
    directions = np.concatenate([*rare, principal[:, :COMPONENT_COUNT]], axis=1)
    return np.linalg.qr(directions.mT).Q.mT * np.float32(math.sqrt(DRAW_COUNT))


def _rounded(draws: Draws, levels: int) -> tuple[Draws, Draws, Draws]:
    """Return each draw's level, the step between levels, and the variance that rounding adds."""
    sd, middle = root_mean_square(draws), (levels - 1) / 2
    # This is within 6% of the best even spacing for a normal variable (Max 1960).
    spacing = 3.4 * math.sqrt(math.log(levels)) / levels
    digits = np.rint(draws / (spacing * sd + TINY) + middle).clip(0, levels - 1)
    # With this step, what rounding adds is uncorrelated with the draws.
    centred, sd = digits - middle, sd[..., 0]
    step = DRAW_COUNT * sd**2 / (np.vecdot(centred, draws) + TINY)
    variance = (step * root_mean_square(centred)[..., 0]) ** 2 - sd**2
    return digits, step, np.maximum(variance, 0)


def _words(digits: Draws, levels: int, draws_per_word: int) -> NDArray[np.int32]:
    """Return the digits along the last axis, joined into words."""
    padded = np.pad(digits.astype(np.int32), [(0, 0), (0, 0), (0, -DRAW_COUNT % draws_per_word)])
    place_values = levels ** np.arange(draws_per_word, dtype=np.int32)
    return padded.reshape(*digits.shape[:-1], -1, draws_per_word) @ place_values
