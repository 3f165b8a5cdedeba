"""Small projects with an earlier flight."""

import itertools

import standwise
from standwise.simulate.harvest import Harvest
from standwise.simulate.scan import Scan
from standwise.workflow.demo_change_files import write_change_demo

QUICK_MODEL = '\n[model]\nfolds = 2\nattributes = ["basal_area", "volume", "stems", "qmd"]\n'
OFFSET_M = (0.8, -0.6, 0.3)
ALONE = standwise.Compute(workers=1)
_NUMBERS = itertools.count()


def write_two_flights(folder, **settings):
    """Write 16 ha with eight stands, of which two are thinned and one is cleared."""
    defaults = {
        "earlier_scan": Scan(2, offset_m=OFFSET_M),
        "later_scan": Scan(3),
        "harvest": Harvest(thinning="random", part_share=0),
        "area_ha": 16,
        "stands": 8,
        "plots": 48,
        "tile_m": 250,
        "seed": 7,
    }
    files = write_change_demo(folder, **defaults | settings)
    files.project.write_text(files.project.read_text() + QUICK_MODEL)
    return files


def edited(files, *replacements):
    """Write a project with some text replaced and an output of its own, and return its path."""
    name = f"edited{next(_NUMBERS)}"
    text = files.project.read_text().replace('"results"', f'"{name}"')
    for old, new in replacements:
        assert old in text
        text = text.replace(old, new)
    path = files.project.with_name(f"{name}.toml")
    path.write_text(text)
    return path


def beside_truth(results, files, attribute="basal_area"):
    """Return one attribute's change by area, with the true values as ``NAME_true``."""
    table = results.change.merge(
        files.change, on=["area", "level", "attribute"], suffixes=("", "_true")
    )
    return table[table["attribute"] == attribute].set_index("area")
