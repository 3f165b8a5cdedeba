"""Columns that are not read, but say how many trees a row stands for."""

import math
import re

import numpy as np
import pandas as pd

from standwise.field.attributes import tree_basal_area_m2
from standwise.io.sheets.conventions import NEON_TREES
from standwise.io.sheets.names import toml_text, unaccented_key, words_of
from standwise.io.sheets.selection import selecting_columns, where_setting
from standwise.io.sheets.sheet import Sheet
from standwise.notes import Findings, listing
from standwise.units import ACRE_HA, FOOT_M

_TREES = "(trees?|stems?|tiges?|arbres?|baume|stamme|arboles|arvores|individuos|alberi|piante)"
_SURE_COUNT = re.compile(
    r"anzahl|anz|stuck(zahl)?|stk|effectifs?|cantidad|quantidade|qtde?|antal+|aantal|lukumaara|lkm"
    r"|kpl|liczba|pocet|frequency|frequence|frecuencia|frequencia|haufigkeit|cnt|counts|tallied"
    r"|(n|no|nb|nbr|num|number|nombre|numero|anzahl|count|qty)(of|de|d|di)?"
    r"(trees|arbres|baume|arboles|arvores|individuos|alberi|piante)|treetally|baumzahl"
)
_MAYBE_COUNT = re.compile(
    rf"no?|nb|nbr|nr|num(ber|ero)?|nombre|freq|qty|quantit[ye]|amount|menge|mult\w*|rep(eat)?s?"
    rf"|weight|wt|poids|gewicht|peso|cnt|count|tally|{_SURE_COUNT.pattern}|{_TREES}|stammzahl"
    r"|количество|число|株数|本数"
)
_COUNT_FILLERS = re.compile(
    f"of|de|d|di|der|total|stamm|baum|ind|individuals?|trad|puiden|stromu|drzew|деревьев|{_TREES}"
)
_ONE = re.compile("(stem|tree|tige|arbre|stamm|baum|ind|individual)(no|nr|num|number)?")
"""These number the trees, or the stems of a fork."""
_FACTOR = re.compile(
    r"(?!.*(form|bark|rind|biomas|carbon|taper|vol|crown|kron|houpp|copa|basal(?!areaf)|price|kg))"
    r"(tp[ah].*|.*tp[ah]|ef|xf|exp|fe|fexp|w|wt|wgt"
    r"|.*(expan|expf|fa[ck]tor|facteur|fator|fattore|hochrech|repr[ae]s|ponder|blowup).*"
    r"|.*(baf|prism|relas[ck]op|radius|rayon|radio|raio|raggio|radie).*"
    r"|\w*weight|poids|gewicht\w*|peso|vikt|paino|scale|per(ha|ac|acre)|plotha"
    rf"|(exp|n|nb|nrep|stammzahl|anzahl|arb|ind|stammar|runkoluku|{_TREES})(per|pro|par|por|je)?"
    r"(ha|ac|acre)(rep\w*)?"
    r"|.*(plot|placette|parcela|probe|kreis|sampled?).*(area|size|surf|flache).*"
    r"|(area|surface|superficie|flache)(placette|parcela|m2)?)"
)
_NEST = re.compile(r"((sub|micro)?plot|nest|circle|cercle|kreis|probekreis)(type|size|kind|id)?")
_PRISM = re.compile(r".*(baf|basalareafactor|prism|relas[ck]op|zahlfaktor|zahlbreite|anglecount).*")
_IN_OR_OUT = re.compile(r"in(side)?plot|inout|inorout|out(side)?(of)?plot|outside|borderline")

EXPECTED_TIES = 8.0
"""Rows without a tie, where chance would give so many, are classes and not single trees."""


def with_count_column(sheet: Sheet, findings: Findings) -> Sheet:
    """A column that surely counts trees is read. One that may is asked about."""
    _ask_in_or_out(sheet, findings)
    if "count" in sheet.columns | sheet.declared or "trees_per_ha" in sheet.columns:
        return sheet
    counts = {h: values for h in sheet.unread if (values := _as_counts(sheet, h)) is not None}
    sure = [header for header in counts if _SURE_COUNT.fullmatch(unaccented_key(header))]
    plots = sheet.text("plot_id")
    measured = {h: values for h, values in counts.items() if not _is_numbering(values, plots)}
    if len(sure) == 1 and sure[0] in measured:
        findings.note(f"{sheet.name}: '{sure[0]}' is read as the number of trees on each row.")
        return sheet.with_quantity("count", sure[0])
    likely = sure or [h for h, values in measured.items() if _is_like_count(sheet, h, values)]
    if not likely and measured and _lists_classes(sheet):
        likely = list(measured)
    if likely:
        names = [toml_text(header) for header in likely]
        is_by_species = len(names) > 1 and "species" not in sheet.columns
        line = f"[{', '.join(names)}]" if is_by_species else names[0]
        findings.errors.append(
            f"{sheet.name}: {listing(names)} may count the trees of each row. If so, set "
            f'columns = {{ count = {line} }} in [trees]; if a row is one tree, count = "".'
        )
    return sheet


def _numbers(sheet: Sheet, header: str) -> pd.Series | None:
    """A column of numbers, some of which are above zero and none below."""
    if sheet.cells[header].head(100).str.contains(r"^[^\W\d]{5}").any():
        return None
    values = sheet.numbers_or_none(header)
    return values if values is not None and values.max() > 0 and values.min() >= 0 else None


def _as_counts(sheet: Sheet, header: str) -> pd.Series | None:
    """Whole numbers that would change a sum, and are not just the size of each plot's list."""
    values = _numbers(sheet, header)
    if values is None or (values % 1 > 0).any() or (values.dropna() == 1).all():
        return None
    rows = values.groupby(sheet.text("plot_id")).transform("size")
    return None if (values == rows).mean() > 0.8 else values


def _is_numbering(values: pd.Series, plots: pd.Series) -> bool:
    """Whether these number the trees, or belong to the plot."""
    by_plot = values.groupby(plots)
    if by_plot.size().max() < 3:
        return False
    is_running = (by_plot.diff().dropna() == 1).mean() > 0.6
    is_distinct = by_plot.nunique().sum() > 0.9 * len(values) and values.max() > 20
    return bool(is_running or is_distinct or by_plot.nunique().max() == 1)


def _is_like_count(sheet: Sheet, header: str, values: pd.Series) -> bool:
    """By its name, unless it grows with the diameter as a tree's own weight does."""
    telling = "".join(word for word in words_of(header) if not _COUNT_FILLERS.fullmatch(word))
    telling = re.sub(f"^(stamm|baum|{_TREES})|{_TREES}$", "", telling)
    if _ONE.fullmatch(unaccented_key(header)) or (telling and not _MAYBE_COUNT.fullmatch(telling)):
        return False
    return not _rises(values, _diameters(sheet))


def _diameters(sheet: Sheet) -> pd.Series:
    return sheet.as_numbers(sheet.columns["dbh_cm"].header)


def _rises(values: pd.Series, dbh: pd.Series) -> bool:
    return values.nunique() > 4 and dbh.nunique() > 1 and values.rank().corr(dbh.rank()) > 0.7


def _lists_classes(sheet: Sheet) -> bool:
    """Whether diameters come in a few classes, each only once for a plot and species."""
    rows = pd.DataFrame({name: sheet.text(name) for name in ("plot_id", "species", "status")})
    dbh = sheet.text("dbh_cm")
    if "tree_id" in sheet.columns or rows.assign(dbh=dbh).duplicated().any():
        return False
    sizes, shares = rows.value_counts(), dbh.value_counts(normalize=True)
    ties = (sizes * (sizes - 1) / 2).sum() * (shares**2).sum()
    return len(shares) < len(dbh) / 4 and ties > EXPECTED_TIES


def _ask_in_or_out(sheet: Sheet, findings: Findings) -> None:
    for header in sheet.unread:
        if not _IN_OR_OUT.fullmatch(unaccented_key(header)) or header in selecting_columns(sheet):
            continue
        if len(values := sheet.cells[header].value_counts()) > 1:
            findings.errors.append(
                f"{sheet.name}: '{header}' seems to tell trees outside their plot. Choose the "
                f"rows to count in [trees], as in {where_setting(header, values.index[0])}, or "
                f"list several of its values: {listing(values.index)}."
            )


def ask_about_factors(sheet: Sheet, trees: pd.DataFrame, findings: Findings) -> None:
    """Ask about a column that gives the trees another expansion than their ``trees_per_ha``."""
    design = {"trees_per_ha", "plot_radius_m", "plot_area_m2", "baf_m2_ha"}
    is_given = "trees_per_ha" in sheet.columns or design & sheet.declared.keys()
    if is_given or sheet.convention is NEON_TREES:
        return
    used = trees["trees_per_ha"] / trees["count"]
    is_fixed = used.round(3).groupby(trees["plot_id"]).nunique().max() == 1
    for header in sheet.unread:
        cells = sheet.cells[header][trees.index]
        if (
            is_fixed
            and _NEST.fullmatch(unaccented_key(header))
            and _is_stepped(cells, trees["dbh_cm"])
        ):
            findings.errors.append(
                f"{sheet.name}: '{header}' puts thin and thick trees on different plots "
                f"({listing(cells.unique())}), but all are expanded alike. Give the sizes in "
                "[trees], as in subplots = [{ below_cm = 12, area_m2 = 100 }]; or if they are "
                'alike, set columns = { trees_per_ha = "" }.'
            )
            return
        values = _numbers(sheet, header)
        if values is not None and _is_other_design(header, values[trees.index], trees, used):
            findings.errors.append(
                f"{sheet.name}: the column '{header}' seems to give what each tree stands for "
                f"({listing(sheet.cells[header].unique(), 4)}), and the plots' design gives "
                f"otherwise. Set columns = {{ trees_per_ha = {toml_text(header)} }} in [trees], or "
                "with trees_per_acre, plot_radius_m, plot_area_m2 or baf_m2_ha on the left. If it "
                'is none of these, set trees_per_ha = "" there.'
            )
            return


def ask_about_prism(plots: Sheet, findings: Findings) -> None:
    """Ask about a plot column that would make prism plots of what are taken for fixed ones."""
    for header in [] if "baf_m2_ha" in plots.declared else plots.unread:
        if _PRISM.fullmatch(unaccented_key(header)) and not re.search(
            r"(?i)ppt|precip|temp", header
        ):
            values = _numbers(plots, header)
            if values is not None and values.nunique() <= 6:
                findings.errors.append(
                    f"{plots.name}: '{header}' seems to be a prism's factor. Set columns = "
                    f"{{ baf_m2_ha = {toml_text(header)} }} in [plots], or with baf_ft2_ac on the "
                    'left. If the plots are fixed, set baf_m2_ha = "" there.'
                )


def _is_other_design(header: str, values: pd.Series, trees: pd.DataFrame, used: pd.Series) -> bool:
    given = (values > 0) & used.notna()
    values, used, dbh = values[given], used[given], trees["dbh_cm"][given]
    is_named = _FACTOR.fullmatch(unaccented_key(header))
    if values.empty or (values == 1).all():
        return False
    is_prism = _is_prism(values * dbh**2, trees["plot_id"][given]) and _rises(-values, dbh)
    if not (is_prism or (is_named and not _rises(values, dbh)) or _is_stepped(values, dbh)):
        return False
    readings = _per_hectare(values, dbh)
    agrees = (readings.div(used, axis=0) - 1).abs() < 0.03
    if agrees.all().any() or np.allclose(values, trees["trees_per_ha"][given], rtol=0.03):
        return False
    if is_prism or is_named:
        return True
    # Steps may be prices or classes too. Those of a design give thin trees the greater weight.
    thin, thick = dbh.idxmin(), dbh.idxmax()
    is_design = agrees[values == values[thick]].all() & (
        readings.loc[thin] > 1.5 * readings.loc[thick]
    )
    return values[thin] >= max(10, 2 * values[thick]) or (is_design.any() and values[thick] > 5)


def _is_prism(basal_area: pd.Series, plots: pd.Series) -> bool:
    """Whether most trees of a plot stand for the same basal area."""
    by_plot = basal_area.groupby(plots)
    is_same = (basal_area / by_plot.transform("median") - 1).abs() < 0.02
    return by_plot.size().median() >= 3 and is_same.mean() > 0.7


def _per_hectare(values: pd.Series, dbh_cm: pd.Series) -> pd.DataFrame:
    """The expansion that a column would give, in each of the ways to state one."""
    factor = pd.DataFrame(
        {
            "per_area": values,
            "area": 1 / values,
            "prism": values / tree_basal_area_m2(dbh_cm),
        }
    )
    in_us_units = factor.mul([1, 1, FOOT_M**2]) / ACRE_HA
    circle = 1e4 / (math.pi * values**2)
    return pd.concat(
        [factor, in_us_units, 1e4 / values, circle, circle / FOOT_M**2], axis=1, ignore_index=True
    )


def _is_stepped(values: pd.Series, dbh: pd.Series) -> bool:
    """Whether there are a few values, each for a range of diameters."""
    if not 2 <= values.nunique() <= 4 or len(values) < 20:
        return False
    ranges = dbh.groupby(values).agg(["min", "max"]).sort_values("min").to_numpy()
    return bool((ranges[1:, 0] >= ranges[:-1, 1]).all())
