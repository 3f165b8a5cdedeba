"""Telling files that are clips around plots from the tiles of a survey."""

import numpy as np
import pandas as pd

from standwise.sources.clouds.clips import find_clips


def boxes(centres, width):
    return np.hstack([np.array(centres) - width / 2, np.array(centres) + width / 2])


def plots(centres):
    return pd.DataFrame(centres, columns=["x", "y"], dtype=float).assign(area_m2=400.0)


def test_small_files_centred_on_plots_are_clips_and_a_tile_is_not():
    centres = [(0, 0), (12, 20), (5000, 5000)]
    bounds = np.vstack([boxes(centres[:2], 30), boxes(centres[2:], 500)])
    assert find_clips(bounds, plots(centres), 1.0).tolist() == [True, True, False]


def test_the_clip_of_a_plot_that_left_the_sheet_is_still_a_clip():
    bounds = np.vstack([boxes([(0, 0), (900, 0)], 30), boxes([(2000, 0)], 80)])
    assert find_clips(bounds, plots([(0, 0)]), 1.0).tolist() == [True, True, False]


def test_small_tiles_are_not_clips_though_a_plot_is_in_the_middle_of_one():
    bounds = boxes([(0, 0), (50, 0), (0, 50), (50, 50)], 50)
    assert not find_clips(bounds, plots([(1, 1)]), 1.0).any()
