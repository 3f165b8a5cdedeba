"""The US national equations that a project uses, as plain data (see ``particulars.py``)."""

import pandas as pd

from standwise.field.timber import us
from standwise.field.timber.quantities import Particulars
from standwise.workflow.inputs.timber.particulars import particulars

SCOTT_SOURCE = "Board feet are by Scott (1979), as FIA gives them in the Northeast."
_SOURCE = "Westfall et al. (2024)"
_FORMS = {
    1: "a * dbh_in^b * height_ft^c",
    2: "a * min(dbh_in, k)^b * max(dbh_in / k, 1)^b1 * height_ft^c",
    3: "a * dbh_in^(a1 * (1 - exp(-b * dbh_in))^c1) * height_ft^c",
    4: "a * dbh_in^b * height_ft^c * exp(-b1 * dbh_in)",
    5: "a * dbh_in^b * height_ft^c * wdsg",
    6: "(1 - (1 - level)^alpha)^beta, where level is a share of the tree's height",
}
"""The formula of each model form, by its number in the tables of coefficients."""
_GIVES = {
    1: "wood_ft3",
    3: "over_bark_ft3",
    4: "share_below_over_bark",
    5: "share_below_inside_bark",
    6: "bark_lb",
    7: "branches_lb",
    8: "tree_lb",
}
"""What each table of coefficients gives."""
_STANDING = (
    "volume is wood_ft3. Biomass is tree_lb times the share of the weight of wood (62.4 * wdsg * "
    "wood_ft3), bark and branches that cull, a broken top and decay have left. Carbon is biomass "
    "times carbon_fraction. Decay class 0 is a live tree"
)


def us_particulars(
    kinds: pd.DataFrame, equations: us.UsEquations, tables: us.UsTables
) -> list[Particulars]:
    """Return the equations of some kinds of tree.

    ``kinds`` has ``species``, FIA's ``number``, ``region``, ``planted`` and ``us_kind``.
    """
    kinds = kinds.reset_index(drop=True)
    labels = kinds[["species", "number", "region", "planted"]].rename(columns={"number": "SPCD"})
    kind, listed = kinds["us_kind"].to_numpy(), []
    shared = {name: equations.models["wood"][name][kind] for name in ("wdsg", "k")}
    for table, gives in _GIVES.items():
        rows = labels.join(tables.coefficients(table, kinds).reset_index(drop=True))
        for form, of_form in rows.assign(**shared).groupby("model"):
            unused = [name for name in shared if f" {name}" not in _FORMS[form]]
            of_form = of_form.drop(columns=["model", *unused])
            listed.append(
                particulars([gives], f"{_SOURCE}, table S{table}.", _FORMS[form], of_form)
            )

    names = ["density_left", "bark_left", "branches_left", "carbon_fraction"]
    by_decay = [
        labels.assign(decay_class=decay, wdsg=shared["wdsg"]).join(
            pd.DataFrame(shares, None, names)
        )
        for decay, shares in enumerate(equations.decay_shares[kind, :-1].swapaxes(0, 1))
    ]
    listed.append(particulars(equations.gives, f"{_SOURCE}.", _STANDING, pd.concat(by_decay)))

    scott = pd.DataFrame(equations.scott_coefficients[kind]).add_prefix("b").dropna()
    if len(scott):
        formula = "b0 + b1 * dbh_in^b2 + b3 * dbh_in^b4 * sawlog_height_ft^b5"
        rows = labels.join(scott, how="inner")
        listed.append(particulars(["board_feet_international"], SCOTT_SOURCE, formula, rows))
    return listed
