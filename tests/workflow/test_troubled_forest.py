"""Whole runs on forests with a stale felling, unvisited plots, a roof and a bridge."""

from dataclasses import dataclass, replace
from functools import cache

import pytest
from projects import forest_project, no_report

from standwise import run, write_demo
from standwise.execution import Compute
from standwise.simulate.fieldwork import survey_forest

FOREST = {"area_ha": 12, "stands": 8, "plots": 50, "pulse_density": 1}
TROUBLES = {"seed_tree_stands": 1, "unvisited_share": 0.1, "structures": 2}
MODEL = {"attributes": ["basal_area"]}


@dataclass
class Trial:
    """A forest's truth, and its inventories with and without the screening of plots."""

    demo: object
    screened: object
    unscreened: object
    with_sound_plots: object
    """The inventory from just those plots whose tally is true of the forest that was flown."""

    @property
    def felled_stand(self):
        return self.demo.forest.stands["top_height_m"].idxmax()

    def stand_errors(self, results):
        return results.stands.set_index("stand_id")["basal_area"] - self.demo.stands["basal_area"]


def set_aside(results):
    return results.tables["plot_metrics"].query("status == 'set aside'")["plot_id"].tolist()


def tallied_and_true_trees(forest):
    """Each plot's number of trees in the sheet, and in the forest at the time of the flight."""
    fresh = replace(forest.scenario, unvisited_share=0, visit_before_felling=False)
    surveys = map(survey_forest, (forest, replace(forest, scenario=fresh)))
    return [
        trees.groupby("plot_id").size().reindex(plots["plot_id"], fill_value=0)
        for plots, trees in surveys
    ]


WIDE_CROWNS = (
    "broadleaved seed trees have half the basal area per unit of cover that the plots have"
)
NARROW_CROWNS = (
    "spruce seed trees have nearly twice the basal area per unit of cover that the plots have, "
    "and the two plots left in the stand hold no tree"
)


def known_miss(seed, measured, cause):
    """A forest on which the model is known to miss the truth. The test fails once it does not."""
    reason = f"{measured}, even with every felled plot set aside: {cause}"
    return pytest.param(seed, marks=pytest.mark.xfail(reason=reason, strict=True))


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    @cache
    def trial(seed):
        folder = tmp_path_factory.mktemp("troubled")
        demo = write_demo(folder / "forest", **FOREST, **TROUBLES, seed=seed)

        def inventory(**model):
            with no_report():
                return run(forest_project(demo, folder, model=MODEL | model), Compute(1))

        screened = inventory()
        tallied, true = tallied_and_true_trees(demo.forest)
        # A tree at the limit of the tally may be in one count only, by an error of measurement.
        stale = tallied.index[(tallied - true).abs() > 0.2 * true].tolist()
        unscreened = inventory(include_plots=set_aside(screened))
        return Trial(demo, screened, unscreened, inventory(exclude_plots=stale))

    return trial


@pytest.mark.parametrize("seed", [1, 2])
def test_only_plots_that_lost_trees_are_set_aside(trials, seed):
    trial = trials(seed)
    forest, aside = trial.demo.forest, set_aside(trial.screened)
    plots = trial.screened.tables["plot_metrics"].set_index("plot_id")
    assert any(all(plot in caution for plot in aside) for caution in trial.screened.cautions)

    tallied, true = tallied_and_true_trees(forest)
    assert (tallied != true)[aside].all()
    is_forest = (plots["p95"] > 12) & (plots["cover"] > 50)
    assert set(plots.loc[(tallied == 0) & is_forest, "status"]) == {"set aside"}
    assert (trial.unscreened.tables["plot_metrics"]["status"] == "ok").all()


@pytest.mark.parametrize("seed", [1, known_miss(2, "the total is 5.1% high", WIDE_CROWNS)])
def test_the_total_is_near_the_truth(trials, seed):
    trial = trials(seed)
    total = trial.screened.totals.query("area == 'all'")["mean"].item()
    assert total == pytest.approx(trial.demo.totals.loc["all", "basal_area"], rel=0.05)


@pytest.mark.parametrize(
    "seed",
    [known_miss(1, "4.8 m²/ha low", NARROW_CROWNS), known_miss(2, "5.3 m²/ha high", WIDE_CROWNS)],
)
def test_the_felled_stand_is_near_the_truth(trials, seed):
    trial = trials(seed)
    assert abs(trial.stand_errors(trial.screened)[trial.felled_stand]) < 4


@pytest.mark.parametrize("seed", [1, 2])
def test_screening_brings_the_felled_stand_nearer_to_the_truth(trials, seed):
    trial = trials(seed)
    screened, unscreened = (
        trial.stand_errors(results)[trial.felled_stand]
        for results in (trial.screened, trial.unscreened)
    )
    assert abs(screened) < 6 < unscreened


@pytest.mark.parametrize("seed", [1, 2])
def test_screening_removes_what_the_stale_plots_add_to_the_felled_stand(trials, seed):
    """The model's own error in a seed-tree stand is in all three runs, and so cancels."""
    trial = trials(seed)
    screened, unscreened, sound = (
        trial.stand_errors(results)[trial.felled_stand]
        for results in (trial.screened, trial.unscreened, trial.with_sound_plots)
    )
    assert unscreened - sound > 8
    assert abs(screened - sound) < 0.1 * (unscreened - sound)


@pytest.mark.parametrize("seed", [1, 2])
def test_screening_brings_all_stands_nearer_to_the_truth(trials, seed):
    trial = trials(seed)
    screened, unscreened = (
        trial.stand_errors(results).abs().mean() for results in (trial.screened, trial.unscreened)
    )
    assert screened < 0.6 * unscreened
