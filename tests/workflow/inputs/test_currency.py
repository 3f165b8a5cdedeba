"""The project's currency, which names the unit of value and of prices."""

import pytest
from sheets import inputs_of
from timber_sheets import PLOT, sheet_of

TREES = sheet_of({"species": ["Pine"], "dbh_cm": 40.0, "height_m": 25.0, "volume_m3": 1.5})
PRODUCTS = {"sawlog": {"top_cm": 18, "price": 90}}


@pytest.mark.parametrize("currency", ["EUR", "$", "kr."])
def test_the_currency_is_the_unit_of_value_and_of_prices(tmp_path, currency):
    inputs = inputs_of(tmp_path, PLOT, TREES, products=PRODUCTS, currency=currency)
    (value,) = (attribute for attribute in inputs.attributes if attribute.name == "value")
    assert value.measure("metric").total_unit == currency
    assert value.measure("us").unit == f"{currency}/acre"
    assert f"at 90 {currency} per m³" in " ".join(inputs.survey.quantities.sources)


def test_a_plot_column_of_value_takes_the_currency(tmp_path):
    plots, attributes = "plot_id,area_m2,value\n1,400,9000\n", {"value": {"kind": "amount"}}
    (value,) = inputs_of(tmp_path, plots, None, attributes=attributes, currency="USD").attributes
    assert value.unit == "USD/ha"


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"currency": "EUR/m3"}, "Give only the currency"),
        ({"currency": "EUR", "attributes": {"value": {"unit": "USD"}}}, "Keep one of them"),
    ],
)
def test_a_rate_or_a_second_currency_is_refused(tmp_path, settings, words):
    with pytest.raises(ValueError, match=words):
        inputs_of(tmp_path, PLOT, TREES, products=PRODUCTS, **settings)
