"""The simulation study of the diameter indices."""

import pandas as pd
import pytest

from standwise.cli import main
from standwise.errors import InputError
from standwise.simulate.indices import index_curves, index_examples


def test_the_curves_show_the_published_pattern():
    curves = index_curves(repetitions=3, bin_widths_cm=[0.5, 4])
    h = curves.pivot(index="bin_cm", columns=["bias_cm", "sd_cm"], values="H")
    wide = h.loc[4]
    assert wide[0, 1] > 0.9 > wide[0, 2] and abs(wide[0, 2] - wide[1, 1]) < 0.1
    assert h.loc[0.5, (2, 2)] < 0 < wide[2, 2] < 0.6
    assert (h.loc[0.5] < wide).all()


def test_the_examples_run_from_near_one_to_below_zero():
    h = [example.h for example in index_examples()]
    assert h == sorted(h, reverse=True) and h[0] > 0.9 and h[-1] < 0


def test_the_command_writes_its_table_and_both_figures(tmp_path, capsys):
    main(["study", "indices", "--out", str(tmp_path), "--repetitions", "1", "--plots", "20"])
    assert len(pd.read_csv(tmp_path / "indices.csv")) == 4 * 16
    assert len(list(tmp_path.glob("indices_*.png"))) == 2
    assert "(2, 2)" in capsys.readouterr().out


def test_a_study_of_one_plot_is_refused():
    with pytest.raises(InputError, match="at least two plots"):
        index_curves(plots=1)
