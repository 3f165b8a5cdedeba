"""Samples of plots hold each cell with its stated probability, and keep their spacing."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist

from standwise.models.areas import model_assisted
from standwise.planning.lattice import Lattices
from standwise.planning.pivotal import local_pivotal
from standwise.planning.plots import CellPool, place_plots


def test_points_are_drawn_with_their_probabilities():
    rng, draws = np.random.default_rng(0), 1500
    lattice = np.argwhere(np.ones((4, 4))).astype(float)
    probability = np.array([1, 0, 0.95, 0.05, 0.8, 0.2, 0.7, 0.3] + [0.25] * 8)
    samples = np.array([local_pivotal(lattice, probability, rng) for _ in range(draws)])
    assert samples.shape == (draws, 6)
    share = np.bincount(samples.ravel(), minlength=16) / draws
    assert (
        abs(share - probability) <= 3.5 * np.sqrt(probability * (1 - probability) / draws)
    ).all()


def test_a_pool_is_a_simple_random_sample():
    rng, times_chosen = np.random.default_rng(0), np.zeros(100)
    for _ in range(1000):
        pool = CellPool(10, rng)
        for block in np.split(np.arange(100)[:, None], [3, 40, 41, 80]):
            pool.add(block)
        times_chosen[pool.cells[:, 0]] += 1
    assert (pool.seen, times_chosen.sum()) == (100, 10_000)
    assert abs(times_chosen - 100).max() < 4 * np.sqrt(90)


def test_cells_are_drawn_with_their_stated_probabilities_beside_existing_plots():
    rng, draws = np.random.default_rng(1), 300
    cells = np.column_stack([np.argwhere(np.ones((6, 5))), np.arange(30) // 15 * 20])
    pool = CellPool(100, rng)
    pool.add(cells)
    times_chosen, stated = np.zeros(30), np.zeros(30)
    for _ in range(draws):
        sample = place_plots(pool, pool, cells[[1, 7, 13]], 3, rng)
        chosen = sample.cells[:, 0] * 5 + sample.cells[:, 1]
        times_chosen[chosen] += 1
        stated[chosen] = sample.probability
    assert stated.sum() == pytest.approx(3, abs=0.1)
    assert stated[15:].sum() > 2 * stated[:15].sum(), "the tall half has no plots yet"
    stated = np.where(stated > 0, stated, stated[stated > 0].min())
    assert (abs(times_chosen - draws * stated) < 4 * np.sqrt(draws * stated)).all()


def test_as_many_plots_as_cells_take_them_all():
    rng = np.random.default_rng(0)
    pool, cells = CellPool(100, rng), np.column_stack([np.argwhere(np.ones((3, 3))), np.ones(9)])
    pool.add(cells)
    sample = place_plots(pool, pool, cells[:2], 9, rng)
    np.testing.assert_array_equal(sample.cells, cells)
    np.testing.assert_allclose(sample.probability, 1)


def test_the_design_based_check_holds_under_unequal_probabilities():
    rng = np.random.default_rng(0)
    is_gap = np.arange(2000) < 500
    residual, probability = 4 * is_gap + rng.normal(size=2000), np.where(is_gap, 0.1, 0.02)
    samples = (np.flatnonzero(rng.random(2000) < probability) for _ in range(400))
    mean, se = np.transpose(
        [
            model_assisted(0, residual[rows], 0 * rows, probability=probability[rows])
            for rows in samples
        ]
    )
    assert mean.mean() == pytest.approx(residual.mean(), abs=0.04)
    assert se.mean() == pytest.approx(mean.std(), rel=0.12)


@pytest.mark.parametrize("spacing", [0, 1, 1.13, 1.5, 2, 2.3, 3.7, 5, 7.5, 11])
def test_the_cells_of_a_lattice_keep_their_distance(spacing):
    cells, lattices = np.argwhere(np.ones((40, 40))), Lattices.with_spacing(spacing)
    number = lattices.number_of(*cells.T)
    assert len(np.unique(number)) == lattices.count <= max(np.ceil(spacing) ** 2, 1)
    assert all(pdist(cells[number == n]).min() >= spacing for n in range(lattices.count))


def test_spaced_plots_keep_their_stated_probabilities_on_lattices_of_unequal_size():
    rng, draws = np.random.default_rng(2), 500
    places = np.argwhere(np.ones((5, 5)))  # its four lattices differ in size
    cells, times_chosen = np.column_stack([places, rng.random(25)]), np.zeros(25)
    for _ in range(draws):
        pool = CellPool(100, rng)
        pool.add(cells)
        sample = place_plots(pool, pool, cells[:0], 3, rng, spacing=2)
        assert pdist(sample.cells[:, :2]).min() >= 2
        np.testing.assert_allclose(sample.probability, 3 / 25)
        times_chosen[(sample.cells[:, :2] @ [5, 1]).astype(int)] += 1
    assert (abs(times_chosen - draws * 3 / 25) < 3.5 * np.sqrt(draws * 3 / 25)).all()
