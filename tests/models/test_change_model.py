"""The regression that turns what two flights show into growth and removals."""

import numpy as np
import pandas as pd
import pytest

from standwise.models.change import CANOPY, FALLEN, STAYED, ChangeModel, SeenChange


def plots(count=200, seed=0):
    """Plots of equal crowding: stems fall and volume rises with the height."""
    random = np.random.default_rng(seed)
    height = pd.Series(np.exp(random.normal(3, 0.25, count)))
    basal_area = pd.Series(random.uniform(25, 35, count))
    stock = {"basal_area": 1, "volume": height / 2, "stems": 1e4 / height**2}
    return pd.DataFrame({name: basal_area * ratio for name, ratio in stock.items()}), height


def seen(earlier, uncut, bulk_ratio, partial=0.0, clearcut=0.0):
    sums = {"partial": partial, "clearcut": clearcut, "earlier_bulk": 1, "uncut_bulk": bulk_ratio}
    return SeenChange.of(earlier, uncut, pd.DataFrame(sums, earlier.index))


def prior(years=6, are_alike=True):
    return ChangeModel.prior(*plots(), years, are_alike)


def test_a_stand_keeps_its_trees_as_it_grows_whatever_the_plots_of_taller_stands_hold():
    earlier = pd.DataFrame({"basal_area": [30.0], "volume": 300.0, "stems": 750.0})
    # A model of the stock expects a stand that is 10% taller to hold as much, in fewer trees.
    uncut = earlier * [1, 1.1, 1 / 1.21]
    growth, removal = prior().growth_and_removal(seen(earlier, uncut, 1.21))
    relative = growth / (earlier + uncut).to_numpy() * 2
    assert relative[0] == pytest.approx(np.log([1.21, 1.331, 1]), abs=0.005)
    assert not removal.any()


def test_nothing_changes_under_the_same_canopy_and_a_clearcut_takes_all():
    stock, _ = plots(5)
    assert not np.any(prior().growth_and_removal(seen(stock, stock, 1)))
    growth, removal = prior().growth_and_removal(seen(stock, 0 * stock, 0, clearcut=1))
    assert removal == pytest.approx(stock.to_numpy()) and not growth.any()
    _, removal = prior().growth_and_removal(seen(stock, stock, 1, partial=0.95))
    assert (removal <= stock.to_numpy()).all()


def test_stems_are_the_least_seen_and_unlike_sensors_widen_the_errors():
    basal_area, volume, stems = prior().stand_sds[:, STAYED]
    assert volume == basal_area and stems == pytest.approx(3 * basal_area, rel=0.1)
    assert prior(years=0).covariances[0, STAYED, STAYED] == 0
    assert prior(years=0, are_alike=False).covariances[0, STAYED, STAYED] > 0.05**2


def test_remeasured_plots_correct_the_growth_and_the_removal():
    random = np.random.default_rng(1)
    stock, _ = plots(600)
    in_partial = (np.arange(600) >= 400).astype(float)
    # The tops of one plot are a noisy sample of a cut that took 45% of each, and not 30% / 0.85.
    fallen = in_partial * random.uniform(0.05, 0.55, 600)
    shown = seen(stock, stock, random.uniform(1, 1.5, 600), partial=fallen)
    growth = 0.7 * shown.terms[..., CANOPY] + 0.04 * shown.terms[..., STAYED]
    noise = random.normal(0, 0.02, stock.shape)
    observed = growth - stock.to_numpy() * (0.45 * in_partial[:, None] + noise)
    model = prior().updated(shown, observed, in_partial)
    assert model.coefficients[0, [CANOPY, STAYED]] == pytest.approx([0.7, 0.04], abs=0.02)
    assert model.coefficients[0, FALLEN] == pytest.approx(0.45 / 0.3, abs=0.08)
    assert (model.growth_plot_count, model.removal_plot_count) == (400, 200)
    assert model.covariances[0, CANOPY, CANOPY] < prior().covariances[0, CANOPY, CANOPY] / 100


def test_a_few_plots_teach_nothing():
    stock, _ = plots(4)
    model = prior().updated(seen(stock, stock, 1.2), stock.to_numpy(), np.zeros(4))
    assert (model.coefficients == prior().coefficients).all() and not model.growth_plot_count
