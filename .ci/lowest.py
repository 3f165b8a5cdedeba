"""Print requirements that put each dependency exactly at its lower bound.

The tools that only run the tests keep their locked versions.
"""

import tomllib
from pathlib import Path

from packaging.requirements import Requirement

root = Path(__file__).parents[1]
settings = tomllib.loads((root / "pyproject.toml").read_text(encoding="utf-8"))
extras = settings["project"]["optional-dependencies"]
needed = settings["build-system"]["requires"] + settings["project"]["dependencies"] + extras["dask"]

for requirement in map(Requirement, needed):
    bounds = [rule.version for rule in requirement.specifier if rule.operator == ">="]
    if not bounds:
        raise SystemExit(f"Give {requirement.name} a lower bound in pyproject.toml.")
    requirement.specifier &= f"=={bounds[0]}"
    print(requirement)

test_tools = {Requirement(line).name for line in extras["test"]}
for line in (root / "requirements.lock").read_text(encoding="utf-8").splitlines():
    if Requirement(line).name in test_tools:
        print(line)
