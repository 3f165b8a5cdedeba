import inspect
import json
import re
from dataclasses import asdict
from pathlib import Path

import pandas as pd
import pytest
from projects import no_report

from standwise.cli import main
from standwise.cli.demo import demo as command
from standwise.simulate.scenario import Scenario


def test_the_demo_prints_its_own_estimates_beside_the_truth(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    main(
        [
            "demo",
            "--area",
            "4",
            "--stands",
            "5",
            "--plots",
            "25",
            "--density",
            "1",
            "--workers",
            "1",
        ]
    )
    printed, folder = capsys.readouterr().out, tmp_path / "standwise-demo"
    row = re.search(r"Basal area \S+ +(\S+) +(\S+) to (\S+) +(\S+) +(yes|no)", printed)
    estimate, low, high, truth = map(float, row.groups()[:4])
    totals = pd.read_csv(folder / "results/totals.csv", index_col=["area", "attribute"])
    figures = totals.loc[("all", "basal_area"), ["mean", "mean_low", "mean_high"]]
    true_totals = pd.read_csv(folder / "true_totals.csv", index_col="area")
    expected = [*figures.to_numpy().ravel(), true_totals.basal_area["all"]]
    assert [estimate, low, high, truth] == pytest.approx(expected, abs=0.051)
    assert estimate == pytest.approx(truth, rel=0.15)
    report = Path(re.search(r"Report: +(.*)", printed)[1]).read_text(encoding="utf-8")
    assert f"<td>{row[1]}<small> ±&nbsp;{(expected[2] - expected[1]) / 2:.1f}<" in report


def test_the_demo_of_change_prints_it_beside_the_true_change(tmp_path, capsys):
    forest = ["--area", "8", "--stands", "8", "--plots", "30", "--density", "1"]
    with no_report():
        main(["demo", str(tmp_path), "--change", *forest, "--workers", "1"])
    printed = capsys.readouterr().out.partition("Change of the means in 6 years")[2]
    of_forest, of_stands = re.findall(r"Basal area \S+ (.*)", printed.replace("−", "-"))
    found, true = (
        pd.read_csv(tmp_path / name).query("attribute == 'basal_area'").set_index("area")
        for name in ("results/change.csv", "true_change.csv")
    )
    expected = [*found.loc["all", ["change", "change_low", "change_high"]], true.change["all"]]
    shown = [float(text) for text in re.findall(r"-?[\d.]+", of_forest)]
    assert shown == pytest.approx(expected, abs=0.051)

    truth = true.query("level == 'stand'")["change"]
    stands = found.loc[truth.index]
    rmse, coverage = map(float, re.findall(r"[\d.]+", of_stands))
    assert rmse == pytest.approx(((stands.change - truth) ** 2).mean() ** 0.5, abs=0.051)
    is_inside = truth.between(stands.change_low, stands.change_high)
    assert coverage == pytest.approx(100 * is_inside.mean(), abs=0.51)
    assert rmse < 0.5 * truth.std()


def test_the_command_and_the_manual_give_the_simulators_defaults():
    defaults = asdict(Scenario())
    manual = (Path(__file__).parents[2] / "docs/demo.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(\w+)` \| (?:`--(\w+)` )?\| ([\w.]+) \|", manual, re.MULTILINE)
    assert {name: json.loads(value) for name, _, value in rows} == defaults
    options = inspect.signature(command).parameters
    assert all(options[option].default == defaults[name] for name, option, _ in rows if option)
