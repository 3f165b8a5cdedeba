"""A whole run on a forest with a stale felling, unvisited plots, a roof and a bridge."""

import pytest
from projects import forest_project, no_report

from standwise import run, write_demo
from standwise.execution import Compute

FOREST = {"area_ha": 12, "stands": 8, "plots": 50, "pulse_density": 1, "seed": 2}
MODEL = {"attributes": ["basal_area"]}


def test_troubles_leave_stands_and_totals_near_the_truth(tmp_path):
    troubles = {"seed_tree_stands": 1, "unvisited_share": 0.1, "structures": 2}
    demo = write_demo(tmp_path / "forest", **FOREST, **troubles)
    felled = demo.forest.stands["top_height_m"].idxmax()

    def errors(folder, **model):
        with no_report():
            results = run(forest_project(demo, tmp_path / folder, model=MODEL | model), Compute(1))
        stands = results.stands.set_index("stand_id")["basal_area"] - demo.stands["basal_area"]
        total = results.totals.query("area == 'all'")["mean"].item()
        return results, stands, total / demo.totals.loc["all", "basal_area"]

    results, stands, total = errors("screened")
    aside = results.tables["plot_metrics"].query("status == 'set aside'")["plot_id"].tolist()
    print(aside, stands, total, felled)
    assert any(all(plot in caution for plot in aside) for caution in results.cautions)
    assert total == pytest.approx(1, abs=0.05)
    assert abs(stands[felled]) < 4

    kept, unscreened, _ = errors("screened", include_plots=aside)
    print(unscreened, _)
    assert (kept.tables["plot_metrics"]["status"] == "ok").all()
    assert unscreened[felled] > 10
    assert stands.abs().mean() < 0.6 * unscreened.abs().mean()
