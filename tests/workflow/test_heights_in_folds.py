"""A plot's measured heights shape the curves of all plots, but must not help to predict itself."""

import numpy as np
import pandas as pd
import pytest
from projects import write_project

from standwise.execution import Compute
from standwise.inventory.validation import bootstrap
from standwise.models.comparison.candidates import ComparedModel
from standwise.models.mean import PlotMean
from standwise.project import load_project
from standwise.workflow.compare_trials import cross_validate_models
from standwise.workflow.fitting import delivered_model, validate_model
from standwise.workflow.inputs.reading import read_inputs
from standwise.workflow.training import prepare_training

PLOTS = [f"P{number:02}" for number in range(12)]
EQUATION = {"other": "0.45 * basal_area_m2 * height_m"}


def survey(folder, stretch=1.0, measured=PLOTS[:6], volume=np.nan, **model):
    """Twelve plots. ``stretch`` multiplies the heights on the first."""
    random = np.random.default_rng(0)
    plots = pd.DataFrame({"plot_id": PLOTS, "area_m2": 400, "p90": random.uniform(15, 30, 12)})
    plots["cover"] = random.uniform(60, 90, 12)
    trees = plots.loc[plots.index.repeat(20), ["plot_id", "p90"]].reset_index(drop=True)
    trees["dbh_cm"] = trees.pop("p90") * random.uniform(0.8, 1.6, 240)
    height = 4 * trees["dbh_cm"] ** 0.5 * random.normal(1, 0.05, 240)
    height = height.where(trees["plot_id"].isin(measured) & (trees.index % 3 > 0))
    trees["height_m"] = height * np.where(trees["plot_id"] == PLOTS[0], stretch, 1)
    trees["volume_m3"] = np.where(trees["plot_id"] == PLOTS[-1], volume, np.nan)
    project = write_project(
        folder,
        plots={"file": "plots.csv"},
        trees={"file": "trees.csv", "volume_m3": EQUATION},
        model={"predictors": ["p90", "cover"], "folds": 3, **model},
    )
    plots.to_csv(folder / "plots.csv", index=False)
    trees.to_csv(folder / "trees.csv", index=False)
    return prepare_training(read_inputs(load_project(project)))


def validated(training):
    return validate_model(delivered_model(training), training, Compute(1))


@pytest.mark.parametrize("model", [{}, {"method": "knn", "distance": "msn"}], ids=["auto", "msn"])
def test_a_plots_own_heights_do_not_change_its_prediction(tmp_path, model):
    model = model | {"attributes": ["lorey_height", "volume", "volume:>15"]}
    usual, taller = (validated(survey(tmp_path, s, **model)) for s in (1, 1.3))
    assert (taller.observed.iloc[-1] > 1.01 * usual.observed.iloc[-1]).all()
    assert not np.allclose(usual.predicted, taller.predicted)
    np.testing.assert_allclose(usual.predicted.iloc[0], taller.predicted.iloc[0])


def test_nor_in_a_comparison(tmp_path):
    msn = ComparedModel("knn", "msn", 3, "1/(1+d)", ("p90", "cover"), ("lorey_height", "volume"))
    first = []
    for training in (survey(tmp_path, stretch) for stretch in (1, 1.3)):
        trials, _ = cross_validate_models(training, [msn], {}, training.folds, None)
        first.append(trials[msn].mean.iloc[0])
    np.testing.assert_allclose(*first)


def test_nor_in_the_bootstrap(tmp_path):
    learned = []

    class Spy(PlotMean):
        def fit(self, plots, attributes, **further):
            if PLOTS[0] not in attributes.index:
                learned.append(attributes["volume"].sum())
            return super().fit(plots, attributes, **further)

    for training in (survey(tmp_path, stretch) for stretch in (1, 1.3)):
        model = delivered_model(training).set_params(estimator=Spy())
        bootstrap(model, training.X, training.survey, training.inputs.attributes)
    assert learned
    np.testing.assert_allclose(*np.split(np.array(learned), 2))


def test_the_sheets_own_volumes_stay_as_they_are(tmp_path):
    training = survey(tmp_path, 1.3, volume=0.5)
    whole = training.survey.observed(training.inputs.attributes)
    fold = training.survey.without(PLOTS[:1]).observed(training.inputs.attributes)
    assert fold.at[PLOTS[-1], "volume"] == pytest.approx(0.5 * 20 * 25)
    assert fold.at[PLOTS[-2], "volume"] < 0.99 * whole.at[PLOTS[-2], "volume"]


def test_a_fold_left_without_measured_heights_keeps_the_surveys_curves(tmp_path):
    validation = validated(survey(tmp_path, measured=PLOTS[:1]))
    assert validation.predicted.notna().all(axis=None)


def test_a_sample_of_the_plots_gets_the_lists_that_it_would_among_all(tmp_path, monkeypatch):
    training = survey(tmp_path)
    whole = validated(training)
    monkeypatch.setattr("standwise.inventory.validation.MAX_LISTED_PLOTS", 6)
    sampled = validated(training)
    pd.testing.assert_frame_equal(sampled.scores, whole.scores)
    assert set(sampled.diameters["n"]) == set(sampled.stock["n"]) == {6}
    for of_sample, of_all in zip(
        sampled.densities["all"][1:], whole.densities["all"][1:], strict=True
    ):
        np.testing.assert_allclose(
            of_sample, of_all.loc[of_sample.index, of_sample.columns], atol=1e-6
        )
