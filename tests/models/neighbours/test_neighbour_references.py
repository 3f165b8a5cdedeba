"""Donors, distances and predictions against yaImpute's."""

import numpy as np
import pandas as pd
import pytest

from standwise.models.neighbours import NeighbourImputer

PREDICTORS = ["ELEVMEAN", "SLPMEAN", "INTMEAN", "HTMEAN", "HTSTD", "HTMAX", "CCMEAN", "CCSTD"]
RESPONSES = ["ABGR_BA", "LAOC_BA", "PIPO_BA", "PSME_BA", "THPL_BA", "TSHE_BA", "Total_BA"]


def reference(shared, name, distance):
    table = pd.read_csv(shared / "reference" / f"yaimpute_{name}.csv")
    return table[table["distance"] == distance]


@pytest.mark.parametrize("distance", ["euclidean", "mahalanobis", "msn", "msn2", "gnn"])
def test_moscow_donors_distances_and_predictions(shared, distance):
    plots = pd.read_csv(shared / "data/moscow/plots.csv", index_col="plot_id")
    targets = plots.iloc[4::5]
    donors = plots.drop(targets.index)
    model = NeighbourImputer(distance, k=5).fit(donors[PREDICTORS], donors[RESPONSES])

    neighbours = model.neighbours(targets[PREDICTORS])
    expected = reference(shared, "moscow_neighbours", distance).pivot(
        index="target", columns="rank"
    )
    assert np.array_equal(model.ids_[neighbours.donors], expected["donor"].loc[targets.index])
    np.testing.assert_allclose(neighbours.distances, expected["d"].loc[targets.index], atol=1e-6)

    totals = reference(shared, "moscow_predictions", distance).set_index("target")["Total_BA"]
    predicted = model.predict(targets[PREDICTORS])["Total_BA"]
    np.testing.assert_allclose(predicted, totals.loc[targets.index], atol=1e-6)


def test_quatre_montagnes_refitted_without_each_plot(shared):
    plots = pd.read_csv(shared / "data/quatre_montagnes/published.csv", index_col="plot_id")
    X = plots[["zq30", "zq90", "pzabove2", "p_1st_hmin"]]
    y = plots[["G_m2_ha", "N_ha", "D_mean_cm"]]
    table = pd.read_csv(shared / "reference/yaimpute_quatre_montagnes_loo.csv", index_col="plot_id")
    assert {"euclidean", "mahalanobis", "msn"} <= set(table["distance"])
    for distance, expected in table.groupby("distance"):
        predicted = pd.concat(
            NeighbourImputer(distance).fit(X.drop(plot), y.drop(plot)).predict(X.loc[[plot]])
            for plot in expected.index
        )
        np.testing.assert_allclose(predicted, expected[y.columns], atol=1e-6, err_msg=distance)
