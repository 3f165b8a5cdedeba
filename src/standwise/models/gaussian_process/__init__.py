"""The default model, ``auto``: Gaussian process regression (Rasmussen and Williams 2006).

Each attribute is transformed by a power (``transform``), and then modelled as a Gaussian process
whose kernel is a sum of components: linear and Matérn in the lidar metrics, exponential in space,
an effect of the stand, and noise (``kernel``). In a forester's terms, that is a mixed model that
predicts by kriging. The components' variances come from restricted maximum likelihood
(``variances``), and held-out plots calibrate the bias and the errors (``attribute``). ``solver``
and ``posterior`` do the linear algebra, in ``blocks`` if there are thousands of plots. The plots'
``species`` inform the amounts. A ``power_law`` of cover and height gives an amount its ``trend``,
and takes over as its ``baseline`` where the canopy is low or open. Hundreds of plots may bring
``terrain`` into the Matérn component, and over a thousand add ``extra_trees`` by ``stacking``.

A *unit* is a plot or a cell.
"""

from standwise.models.gaussian_process.estimator import AutoRegressor

__all__ = ["AutoRegressor"]
