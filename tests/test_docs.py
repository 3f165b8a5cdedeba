"""The manual's examples run, its links lead somewhere, and its references are complete."""

import ast
import re
import runpy
import shutil
import tomllib
from importlib import import_module
from pathlib import Path

import pytest

import standwise
from standwise.cli.app import COMMANDS, app

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.M | re.S)


def pages_with(language):
    return [pytest.param(page, id=page.name) for page in PAGES if blocks(page, language)]


def public_names():
    """By module, as the API page lists them."""
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `(standwise\.[\w.]+)` \|(.*?)\|", page, re.M)
    names = {module: re.findall(r"`(\w+)`", cell) for module, cell in rows}
    return names | {"standwise": standwise.__all__}


def names_used(code):
    """The dotted names that code imports, or takes from a module that it has imported."""
    nodes, bound = list(ast.walk(ast.parse(code))), {}
    for node in nodes:
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            bound |= {it.asname or it.name: prefix + it.name for it in node.names}
    used, modules = set(bound.values()), public_names()
    for node in nodes:
        if (
            isinstance(node, ast.Attribute)
            and (it := bound.get(ast.unparse(node.value))) in modules
        ):
            used.add(f"{it}.{node.attr}")
    return {name for name in used if name.partition(".")[0] == "standwise"}


@pytest.fixture(scope="module")
def finished_demo(forest, tmp_path_factory):
    folder = shutil.copytree(forest.project.parent, tmp_path_factory.mktemp("docs") / "demo")
    with (folder / "project.toml").open("a") as project:
        project.write("\n[model]\nfolds = 4\n")
    standwise.run(folder / "project.toml")
    return folder


@pytest.mark.parametrize("page", pages_with("python"))
def test_python_examples_run(page, finished_demo, tmp_path, monkeypatch):
    shutil.copytree(finished_demo, tmp_path / "demo")
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(page, "python"):
        exec(compile(block, page.name, "exec"), names)


@pytest.mark.parametrize("page", pages_with("toml"))
def test_project_examples_are_valid(page):
    files = {"plots": {"file": "plots.csv"}, "trees": {"file": "trees.csv"}}
    for block in blocks(page, "toml"):
        given = tomllib.loads(block)
        for name, section in files.items():
            given[name] = section | given.get(name, {})
        if "lidar" in given and not {"rasters", "canopy"} & set(given["lidar"]):
            given["lidar"].setdefault("files", ["tiles"])
        standwise.Project.model_validate(given)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", it).replace(" ", "-") for it in headings]


@pytest.mark.parametrize("name", ["settings", "model-format"])
def test_generated_pages_are_current(name):
    page = runpy.run_path(str(ROOT / f"docs/make_{name.replace('-', '_')}.py"))["page"]()
    assert (ROOT / f"docs/{name}.md").read_text(encoding="utf-8") == page


def test_the_api_page_has_every_public_name_and_command():
    page = (ROOT / "docs/api.md").read_text(encoding="utf-8")
    for name in standwise.__all__:
        assert callable(getattr(standwise, name))
    for module, names in public_names().items():
        assert [name for name in names if not hasattr(import_module(module), name)] == []
    assert [name for name in [*standwise.__all__, *COMMANDS] if f"`{name}" not in page] == []


@pytest.mark.parametrize("page", pages_with("python"))
def test_examples_use_only_the_public_interface(page):
    public = public_names()
    listed = {*public, *(f"{module}.{name}" for module in public for name in public[module])}
    assert names_used("".join(blocks(page, "python"))) - listed == set()


@pytest.mark.parametrize(
    "name", sorted(COMMANDS.keys() - {"init", "check", "estimate", "qgis-plugin"})
)
def test_every_command_that_reads_lidar_takes_the_options_of_large_jobs(name):
    flags = {flag for one in app[name].assemble_argument_collection() for flag in one.names}
    assert {"--workers", "--memory", "--scheduler"} <= flags


def test_the_readme_lists_every_page():
    readme = PAGES[0].read_text(encoding="utf-8")
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in readme] == []
