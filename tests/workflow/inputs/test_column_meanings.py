import pytest

from standwise.units import UNIT_SYSTEMS
from standwise.workflow.inputs.column_meanings import main_volume_column, plot_column


@pytest.mark.parametrize(
    ("name", "kind", "unit"),
    [
        ("G (m²/ha)", "amount", "m²/ha"),
        ("G_m2_ha", "amount", "m²/ha"),
        ("vol_m3_per_ha", "amount", "m³/ha"),
        ("AGB (Mg/ha)", "amount", "t/ha"),
        ("BA_ft2_ac", "amount", "ft²/acre"),
        ("V (ft³ ac⁻¹)", "amount", "ft³/acre"),
        ("N_ha", "amount", "per ha"),
        ("TPA", "amount", "per acre"),
        ("H100 (m)", "size", "m"),
        ("top_height_ft", "size", "ft"),
        ("Dg", "size", ""),
        ("Oberhöhe_m", "size", "m"),
        ("lor", None, ""),
        ("age", None, ""),
        ("weight", None, ""),
        ("m", None, ""),
        ("%", None, ""),
    ],
)
def test_a_name_tells_the_kind_and_unit_or_nothing_is_assumed(name, kind, unit):
    column = plot_column(name)
    assert (column.kind, column.unit) == (kind, unit)


@pytest.mark.parametrize(
    ("name", "settings", "kind", "unit"),
    [
        ("lor", {"unit": "m"}, "size", "m"),
        ("age", {"kind": "size", "unit": "years"}, "size", "years"),
        ("n", {"kind": "amount"}, "amount", "per ha"),
        ("v", {"unit": "m3/ha"}, "amount", "m³/ha"),
        ("v", {"kind": "amount", "unit": "m³"}, "amount", "m³/ha"),
        ("v", {"unit": "MBF/acre"}, "amount", "MBF/acre"),
        ("c", {"unit": "t CO2/ha"}, "amount", "t CO2/ha"),
        ("c", {"unit": "kg C per ha"}, "amount", "kg C/ha"),
        ("v", {"kind": "amount", "unit": "ft3 ac-1"}, "amount", "ft³/acre"),
        ("v", {"unit": "m3_ha"}, "amount", "m³/ha"),
        ("n", {"unit": "per acre"}, "amount", "per acre"),
        ("v_ac", {"kind": "amount", "unit": "MBF"}, "amount", "MBF/acre"),
        ("logs_m", {"unit": "m/ha"}, "amount", "m/ha"),
        ("height_classes", {"kind": "amount"}, "amount", "per ha"),
    ],
)
def test_a_given_kind_or_unit_comes_before_the_name(name, settings, kind, unit):
    column = plot_column(name, **settings)
    assert (column.kind, column.unit) == (kind, unit)


@pytest.mark.parametrize("system", UNIT_SYSTEMS)
def test_a_column_keeps_its_unit_and_only_an_amount_has_a_total(system):
    volume, height = (plot_column(name).measure(system) for name in ("v_m3_ha", "h_m"))
    assert (volume.unit, volume.factor, volume.total_unit) == ("m³/ha", 1, "m³")
    assert (height.unit, height.factor, height.total_unit) == ("m", 1, None)


def test_stems_are_no_stock_as_open_ground_may_hold_many():
    names = ["G_m2_ha", "volume_ha", "N_ha", "basal_height_m"]
    assert [plot_column(name).is_stock for name in names] == [True, True, False, False]


@pytest.mark.parametrize("name", ["stems_dbh_10", "BA over 20 cm", "N_height_5m"])
def test_a_diameter_that_only_limits_a_count_does_not_make_it_a_tree_mean(name):
    assert plot_column(name).kind is None


@pytest.mark.parametrize(
    ("names", "volume"),
    [
        (["ba_ha", "AGB_ha", "Vmerch_ha", "V_ha"], "V_ha"),
        (["Vol spruce (m3/ha)", "Total volume (m³ ha-1)"], "Total volume (m³ ha-1)"),
        (["G", "Vorrat"], "Vorrat"),
        (["BA_ft2_ac", "GMV"], "GMV"),
        (["N", "X7_m3_ha"], "X7_m3_ha"),
        (["dead_volume", "pine_m3_ha", "vol_over_30", "value", "voles"], None),
    ],
)
def test_the_main_volume_is_that_of_all_trees(names, volume):
    assert main_volume_column(plot_column(name, "amount") for name in names) == volume
