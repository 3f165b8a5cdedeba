"""Find columns with unexpected names that say how many trees a row stands for.

Two kinds of column do so. A *count* is the number of tallied trees on the row. An *expansion
factor* is the trees per hectare that one tallied tree stands for, and may also be given as a plot
size or a prism factor. If either were overlooked, every sum would be wrong. So each column that
holds no expected quantity is judged by its name and its values. It is read if it is surely a count,
and otherwise the user is asked.

The patterns are matched against headers in lower case, without accents, spaces or punctuation.
"""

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

_TREE_WORDS = "(trees?|stems?|tiges?|arbres?|baume|stamme|arboles|arvores|individuos|alberi|piante)"
_CERTAIN_COUNT = re.compile(
    r"anzahl|anz|stuck(zahl)?|stk|effectifs?|cantidad|quantidade|qtde?|antal+|aantal|lukumaara|lkm"
    r"|kpl|liczba|pocet|frequency|frequence|frecuencia|frequencia|haufigkeit|cnt|counts|tallied"
    r"|(n|no|nb|nbr|num|number|nombre|numero|anzahl|count|qty)(of|de|d|di)?"
    r"(trees|arbres|baume|arboles|arvores|individuos|alberi|piante)|treetally|baumzahl"
)
_POSSIBLE_COUNT = re.compile(
    rf"no?|nb|nbr|nr|num(ber|ero)?|nombre|freq|qty|quantit[ye]|amount|menge|mult\w*|rep(eat)?s?"
    rf"|weight|wt|poids|gewicht|peso|cnt|count|tally|{_CERTAIN_COUNT.pattern}|{_TREE_WORDS}|stammzahl"
    r"|количество|число|株数|本数"
)
# Words such as "of" and "trees", which are removed from a header before it is matched.
_COUNT_FILLERS = re.compile(
    f"of|de|d|di|der|total|stamm|baum|ind|individuals?|trad|puiden|stromu|drzew|деревьев|{_TREE_WORDS}"
)
_TREE_NUMBER = re.compile("(stem|tree|tige|arbre|stamm|baum|ind|individual)(no|nr|num|number)?")
"""These number the trees, or the stems of a fork."""
# The first line rules out other factors, such as a form factor. The others name an expansion
# factor, a prism or radius, a weight, trees per unit of area, and a plot's area.
_FACTOR_HEADER = re.compile(
    r"(?!.*(form|bark|rind|biomas|carbon|taper|vol|crown|kron|houpp|copa|basal(?!areaf)|price|kg))"
    r"(tp[ah].*|.*tp[ah]|ef|xf|exp|fe|fexp|w|wt|wgt"
    r"|.*(expan|expf|fa[ck]tor|facteur|fator|fattore|hochrech|repr[ae]s|ponder|blowup).*"
    r"|.*(baf|prism|relas[ck]op|radius|rayon|radio|raio|raggio|radie).*"
    r"|\w*weight|poids|gewicht\w*|peso|vikt|paino|scale|per(ha|ac|acre)|plotha"
    rf"|(exp|n|nb|nrep|stammzahl|anzahl|arb|ind|stammar|runkoluku|{_TREE_WORDS})(per|pro|par|por|je)?"
    r"(ha|ac|acre)(rep\w*)?"
    r"|.*(plot|placette|parcela|probe|kreis|sampled?).*(area|size|surf|flache).*"
    r"|(area|surface|superficie|flache)(placette|parcela|m2)?)"
)
_NESTED_PLOT_HEADER = re.compile(
    r"((sub|micro)?plot|nest|circle|cercle|kreis|probekreis)(type|size|kind|id)?"
)
_PRISM_HEADER = re.compile(
    r".*(baf|basalareafactor|prism|relas[ck]op|zahlfaktor|zahlbreite|anglecount).*"
)
_IN_OR_OUT = re.compile(r"in(side)?plot|inout|inorout|out(side)?(of)?plot|outside|borderline")

MIN_EXPECTED_TIES = 8.0
"""If chance would give more pairs of equal rows than this, and there are none, rows are classes."""
MIN_RANK_CORRELATION = 0.7
"""A column rises with the diameter if their Spearman correlation is above this."""
EXPANSION_TOLERANCE = 0.03
"""Two expansion factors agree if they differ by less than this share, which allows for rounding."""
MAX_PRISM_FACTORS = 6
"""A cruise uses only a few different prisms."""

# The limits below were chosen by judgement. They decide when the user is asked about a column.
CELLS_CHECKED_FOR_WORDS = 100
MAX_SHARE_EQUAL_TO_ROWS = 0.8
"""A column that equals its plot's number of rows more often than this is the plot's own total."""
MIN_ROWS_FOR_PATTERN = 3
"""A plot needs this many rows to show that a column runs on, or is constant."""
MIN_SHARE_RUNNING = 0.6
"""Numbers are labels if more than this share of them are one above that of the row before."""
MIN_SHARE_DISTINCT = 0.9
"""Large numbers are also labels if more than this share of them differ within their plot."""
MAX_USUAL_COUNT = 20
"""A column's numbers are large if any of them is above this."""
MIN_ROWS_PER_DIAMETER = 4
"""Diameters may be classes only if each is on more rows than this, on average."""
MAX_STEPS = 4
"""Nested plots have at most this many sizes. A *step* is one value for a range of diameters."""
MIN_ROWS_FOR_STEPS = 20
"""It takes this many rows to show that a column changes in steps."""
CONSTANT_TOLERANCE = 0.02
"""A value is near its plot's median if it differs from the median by less than this share."""
MIN_SHARE_CONSTANT = 0.7
"""A column is constant if more than this share of its values are near their plot's median."""
MAX_CLASS_CODE = 5
"""A number up to this is more likely the code of a class than an expansion factor."""
MIN_PLAIN_FACTOR = 10
"""For steps to be plainly trees per unit of area, the thinnest tree needs at least this value."""
MIN_PLAIN_STEP = 2
"""The thinnest tree also needs at least this many times the value of the thickest."""
MIN_NESTED_STEP = 1.5
"""On nested plots, a thin tree stands for over this many times as many trees as a thick one."""


def with_count_column(sheet: Sheet, findings: Findings) -> Sheet:
    """Return the sheet with any column read that surely counts trees, or ask about a likely one."""
    _ask_about_trees_outside(sheet, findings)
    if "count" in sheet.columns or "count" in sheet.declared or "trees_per_ha" in sheet.columns:
        return sheet
    whole_numbers = {
        header: values
        for header in sheet.unread
        if (values := _as_counts(sheet, header)) is not None
    }
    certain = [
        header for header in whole_numbers if _CERTAIN_COUNT.fullmatch(unaccented_key(header))
    ]
    plots = sheet.text("plot_id")
    candidates = {
        header: values
        for header, values in whole_numbers.items()
        if not _is_numbering(values, plots)
    }
    if len(certain) == 1 and certain[0] in candidates:
        findings.note(f"{sheet.name}: '{certain[0]}' is read as the number of trees on each row.")
        return sheet.with_quantity("count", certain[0])
    likely = certain or [
        header for header, values in candidates.items() if _is_like_count(sheet, header, values)
    ]
    if not likely and candidates and _lists_classes(sheet):
        likely = list(candidates)
    if likely:
        names = [toml_text(header) for header in likely]
        is_by_species = len(names) > 1 and "species" not in sheet.columns
        value = f"[{', '.join(names)}]" if is_by_species else names[0]
        findings.errors.append(
            f"{sheet.name}: {listing(names)} may count the trees of each row. If so, set "
            f'columns = {{ count = {value} }} in [trees]; if a row is one tree, count = "".'
        )
    return sheet


def _non_negative_numbers(sheet: Sheet, header: str) -> pd.Series | None:
    """Return a column as numbers if some are above zero and none is below, and else None."""
    # A word among the first cells spares the work of parsing the whole column.
    if sheet.cells[header].head(CELLS_CHECKED_FOR_WORDS).str.contains(r"^[^\W\d]{5}").any():
        return None
    values = sheet.numbers_or_none(header)
    return values if values is not None and values.max() > 0 and values.min() >= 0 else None


def _as_counts(sheet: Sheet, header: str) -> pd.Series | None:
    """Return a column as numbers if it could count the trees of each row, and else None.

    It must hold whole numbers that are not all 1, and that do not just repeat the number of rows
    that each plot has.
    """
    values = _non_negative_numbers(sheet, header)
    if values is None or (values % 1 > 0).any() or (values.dropna() == 1).all():
        return None
    rows_in_plot = values.groupby(sheet.text("plot_id")).transform("size")
    return None if (values == rows_in_plot).mean() > MAX_SHARE_EQUAL_TO_ROWS else values


def _is_numbering(values: pd.Series, plots: pd.Series) -> bool:
    """Return whether whole numbers are labels of the trees or of the plot, rather than counts.

    Labels mostly go up by one, or are large and nearly all different, or never vary within a plot.
    """
    by_plot = values.groupby(plots)
    if by_plot.size().max() < MIN_ROWS_FOR_PATTERN:
        return False
    is_running = (by_plot.diff().dropna() == 1).mean() > MIN_SHARE_RUNNING
    is_distinct = by_plot.nunique().sum() > MIN_SHARE_DISTINCT * len(values)
    is_large = values.max() > MAX_USUAL_COUNT
    labels_the_plot = by_plot.nunique().max() == 1
    return bool(is_running or (is_distinct and is_large) or labels_the_plot)


def _is_like_count(sheet: Sheet, header: str, values: pd.Series) -> bool:
    """Return whether a column's name suggests a count.

    A column that rises with the diameter is ruled out, because it may be a tree's own weight.
    """
    # The core of a name such as "number of trees" is what remains without "of" and "trees".
    core_name = "".join(word for word in words_of(header) if not _COUNT_FILLERS.fullmatch(word))
    core_name = re.sub(f"^(stamm|baum|{_TREE_WORDS})|{_TREE_WORDS}$", "", core_name)
    names_something_else = core_name and not _POSSIBLE_COUNT.fullmatch(core_name)
    if names_something_else or _TREE_NUMBER.fullmatch(unaccented_key(header)):
        return False
    return not _rises_with_diameter(values, _diameters(sheet))


def _diameters(sheet: Sheet) -> pd.Series:
    return sheet.as_numbers(sheet.columns["dbh_cm"].header)


def _rises_with_diameter(values: pd.Series, dbh: pd.Series) -> bool:
    """Return whether a column has many values, which are larger for thicker trees."""
    return (
        values.nunique() > MAX_STEPS
        and dbh.nunique() > 1
        and values.rank().corr(dbh.rank()) > MIN_RANK_CORRELATION
    )


def _lists_classes(sheet: Sheet) -> bool:
    """Return whether the rows are diameter classes, which need a count, rather than single trees.

    With only a few distinct diameters, single trees of one plot, species and status would often
    tie. Classes never do.
    """
    groups = pd.DataFrame({name: sheet.text(name) for name in ("plot_id", "species", "status")})
    dbh = sheet.text("dbh_cm")
    if "tree_id" in sheet.columns or groups.assign(dbh=dbh).duplicated().any():
        return False
    group_sizes, diameter_shares = groups.value_counts(), dbh.value_counts(normalize=True)
    pairs_within_groups = (group_sizes * (group_sizes - 1) / 2).sum()
    chance_of_tie = (diameter_shares**2).sum()
    has_few_diameters = len(diameter_shares) < len(dbh) / MIN_ROWS_PER_DIAMETER
    return has_few_diameters and pairs_within_groups * chance_of_tie > MIN_EXPECTED_TIES


def _ask_about_trees_outside(sheet: Sheet, findings: Findings) -> None:
    """Ask about a column such as ``in_plot``, which marks trees that must not be counted."""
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
    design_quantities = {"trees_per_ha", "plot_radius_m", "plot_area_m2", "baf_m2_ha"}
    is_given = "trees_per_ha" in sheet.columns or design_quantities & sheet.declared.keys()
    if is_given or sheet.convention is NEON_TREES or not sheet.unread:
        return
    expansion = trees["trees_per_ha"] / trees["count"]
    # On fixed plots of one size, all trees of a plot have the same expansion factor.
    is_fixed = expansion.round(3).groupby(trees["plot_id"]).nunique().max() == 1
    for header in sheet.unread:
        cells = sheet.cells[header][trees.index]
        if (
            is_fixed
            and _NESTED_PLOT_HEADER.fullmatch(unaccented_key(header))
            and _is_stepped(cells, trees["dbh_cm"])
        ):
            findings.errors.append(
                f"{sheet.name}: '{header}' puts thin and thick trees on different plots "
                f"({listing(cells.unique())}), but all are expanded alike. Give the sizes in "
                "[trees], as in subplots = [{ below_cm = 12, area_m2 = 100 }]; or if they are "
                'alike, set columns = { trees_per_ha = "" }.'
            )
            return
        values = _non_negative_numbers(sheet, header)
        if values is not None and _is_other_design(header, values[trees.index], trees, expansion):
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
    if "baf_m2_ha" in plots.declared:
        return
    for header in plots.unread:
        # PRISM is also the name of a climate data set.
        is_climate = re.search(r"(?i)ppt|precip|temp", header)
        if is_climate or not _PRISM_HEADER.fullmatch(unaccented_key(header)):
            continue
        values = _non_negative_numbers(plots, header)
        if values is not None and values.nunique() <= MAX_PRISM_FACTORS:
            findings.errors.append(
                f"{plots.name}: '{header}' seems to be a prism's factor. Set columns = "
                f"{{ baf_m2_ha = {toml_text(header)} }} in [plots], or with baf_ft2_ac on the "
                'left. If the plots are fixed, set baf_m2_ha = "" there.'
            )


def _is_other_design(
    header: str, values: pd.Series, trees: pd.DataFrame, expansion: pd.Series
) -> bool:
    """Return whether a column looks like an expansion factor that contradicts the one in use.

    ``expansion`` is the trees per hectare that the plots' design gives to one tallied tree. A
    column looks like a factor if it is named so, if it falls with the diameter as a prism's factor
    does, or if it changes in steps with the diameter as that of nested plots does.

    A *reading* is one way to understand the values, such as an area or a radius. On plots of
    400 m², whose expansion is 25, a column of 11.28 agrees as a radius, and is harmless. A column
    with 100 for thin trees and 25 for thick ones shows nested plots, and contradicts the design.
    """
    is_given = (values > 0) & expansion.notna()
    values, expansion, trees = values[is_given], expansion[is_given], trees[is_given]
    if values.empty or (values == 1).all():
        return False
    dbh = trees["dbh_cm"]
    has_factor_name = bool(_FACTOR_HEADER.fullmatch(unaccented_key(header)))
    is_named_factor = has_factor_name and not _rises_with_diameter(values, dbh)
    # With a prism, every tree of a plot stands for the same basal area.
    has_equal_basal_areas = _is_constant_within_plots(values * dbh**2, trees["plot_id"])
    is_prism = has_equal_basal_areas and _rises_with_diameter(-values, dbh)
    if not (is_prism or is_named_factor or _is_stepped(values, dbh)):
        return False

    # The column is harmless if some reading of it gives the expansion that is used anyway.
    readings = _possible_expansions(values, dbh)
    agrees = (readings.div(expansion, axis=0) - 1).abs() < EXPANSION_TOLERANCE
    if agrees.all().any() or np.allclose(values, trees["trees_per_ha"], rtol=EXPANSION_TOLERANCE):
        return False
    if is_prism or has_factor_name:
        return True

    # Steps may also be prices or classes. Those of nested plots give thin trees the greater weight,
    # and small numbers are more likely to be the codes of classes.
    thinnest, thickest = dbh.idxmin(), dbh.idxmax()
    if values[thinnest] >= max(MIN_PLAIN_FACTOR, MIN_PLAIN_STEP * values[thickest]):
        return True
    # Otherwise one reading must fit the plots' size for thick trees, and give thin ones more.
    agrees_for_thick_trees = agrees[values == values[thickest]].all()
    favours_thin_trees = readings.loc[thinnest] > MIN_NESTED_STEP * readings.loc[thickest]
    reads_as_nested_plots = (agrees_for_thick_trees & favours_thin_trees).any()
    return reads_as_nested_plots and values[thickest] > MAX_CLASS_CODE


def _is_constant_within_plots(values: pd.Series, plots: pd.Series) -> bool:
    """Return whether plots have several trees, and most are within 2% of their plot's median."""
    by_plot = values.groupby(plots)
    is_near_median = (values / by_plot.transform("median") - 1).abs() < CONSTANT_TOLERANCE
    have_enough_rows = by_plot.size().median() >= MIN_ROWS_FOR_PATTERN
    return have_enough_rows and is_near_median.mean() > MIN_SHARE_CONSTANT


def _possible_expansions(values: pd.Series, dbh_cm: pd.Series) -> pd.DataFrame:
    """Return the trees per hectare that the values give, in a column for each way to read them."""
    by_prism = values / tree_basal_area_m2(dbh_cm)
    by_radius = 1e4 / (math.pi * values**2)
    return pd.DataFrame(
        {
            "trees_per_ha": values,
            "trees_per_acre": values / ACRE_HA,
            "area_ha": 1 / values,
            "area_acres": 1 / values / ACRE_HA,
            "area_m2": 1e4 / values,
            "radius_m": by_radius,
            "radius_ft": by_radius / FOOT_M**2,
            "baf_m2_ha": by_prism,
            "baf_ft2_ac": by_prism * FOOT_M**2 / ACRE_HA,
        }
    )


def _is_stepped(values: pd.Series, dbh: pd.Series) -> bool:
    """Return whether a column has two to four values, each for its own range of diameters."""
    if not 2 <= values.nunique() <= MAX_STEPS or len(values) < MIN_ROWS_FOR_STEPS:
        return False
    ranges = dbh.groupby(values).agg(["min", "max"]).sort_values("min")
    starts, ends = ranges["min"].to_numpy(), ranges["max"].to_numpy()
    return bool((starts[1:] >= ends[:-1]).all())
