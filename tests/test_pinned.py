"""Means, errors and tree-list sums stay within 0.1% of those that are pinned."""

import numpy as np
import pytest
from pinned_results import CASES, PINNED, TOLERANCE, figures_of, read_pinned, relative_changes


@pytest.mark.parametrize("case", CASES)
def test_results_are_as_pinned(case, tmp_path):
    changes = relative_changes(figures_of(CASES[case](tmp_path)), read_pinned(case)).stack()
    moved = changes[changes > TOLERANCE].sort_values(ascending=False)
    assert moved.empty, f"If this is meant, see tests/pinned_results.py. Changes:\n{moved.head(20)}"


def test_every_pinned_file_has_its_case():
    assert {path.stem for path in PINNED.iterdir()} == set(CASES)


@pytest.mark.parametrize("factor", [1.002, 0.998, np.nan])
def test_a_change_in_one_error_is_seen(factor):
    pinned = read_pinned("demo")
    changed = pinned.copy()
    changed.loc["volume_se", "S08"] *= factor
    assert (relative_changes(changed, pinned) > TOLERANCE).sum().sum() == 1
