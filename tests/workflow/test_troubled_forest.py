"""A whole run on a forest with a stale felling, unvisited plots, a roof and a bridge."""

from dataclasses import replace

from projects import forest_project, no_report

from standwise import run, write_demo
from standwise.execution import Compute
from standwise.simulate.fieldwork import survey_forest

FOREST = {"area_ha": 12, "stands": 8, "plots": 50, "pulse_density": 1, "seed": 1}
MODEL = {"attributes": ["basal_area"]}


def test_only_troubled_plots_are_set_aside_and_the_stands_gain(tmp_path):
    troubles = {"seed_tree_stands": 1, "unvisited_share": 0.1, "structures": 2}
    demo = write_demo(tmp_path / "forest", **FOREST, **troubles)
    felled = demo.forest.stands["top_height_m"].idxmax()

    def errors(**model):
        with no_report():
            results = run(forest_project(demo, tmp_path, model=MODEL | model), Compute(1))
        stands = results.stands.set_index("stand_id")["basal_area"] - demo.stands["basal_area"]
        return results, stands

    results, stands = errors()
    plots = results.tables["plot_metrics"].set_index("plot_id")
    aside = plots.index[plots["status"] == "set aside"].tolist()
    assert any(all(plot in caution for plot in aside) for caution in results.cautions)

    # Only plots that lost trees, in the sheet or in the forest, are set aside.
    fresh = replace(demo.forest.scenario, unvisited_share=0, visit_before_felling=False)
    sheets = (survey_forest(it)[1] for it in (demo.forest, replace(demo.forest, scenario=fresh)))
    tallied, true = (
        it.groupby("plot_id").size().reindex(plots.index, fill_value=0) for it in sheets
    )
    assert (tallied != true)[aside].all()
    is_forest = (plots["p95"] > 12) & (plots["cover"] > 50)
    assert set(plots.loc[(tallied == 0) & is_forest, "status"]) == {"set aside"}

    kept, unscreened = errors(include_plots=aside)
    assert (kept.tables["plot_metrics"]["status"] == "ok").all()
    assert abs(stands[felled]) < 0.6 * unscreened[felled]
    assert stands.abs().mean() < 0.7 * unscreened.abs().mean()
