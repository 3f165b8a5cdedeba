"""Rules of the package's layout that no single module's tests would notice."""

import ast
import subprocess
import sys
from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import standwise

ROOT = Path(standwise.__file__).parent
TESTS = Path(__file__).parent
MODULES = {
    ".".join(path.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): list(
        ast.walk(ast.parse(path.read_text(encoding="utf-8")))
    )
    for path in ROOT.rglob("*.py")
}


def test_no_two_types_share_a_name():
    """A reader who meets a type should not have to ask which one it is."""
    nodes = (node for nodes in MODULES.values() for node in nodes)
    names = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_files_import_each_other_in_a_circle():
    imports = {
        name: {
            module if (module := f"{node.module}.{alias.name}") in MODULES else node.module
            for node in nodes
            if isinstance(node, ast.ImportFrom)
            for alias in node.names
        }
        for name, nodes in MODULES.items()
    }
    assert set(TopologicalSorter(imports).static_order()) >= set(MODULES)


def test_only_one_package_starts_threads_or_processes():
    parallel = {"joblib", "loky", "multiprocessing", "threading", "concurrent", "distributed"}
    users = {
        name.rpartition(".")[0]
        for name, nodes in MODULES.items()
        for node in nodes
        if isinstance(node, ast.ImportFrom) and node.module.split(".")[0] in parallel
    }
    assert users == {"standwise.execution"}


def asks_kind_of_lidar(node):
    """Return whether some code names a kind of lidar, or tells the kind from a sign of it."""
    kinds = {"Clouds", "Rasters", "LIDAR_KINDS"}
    match node:
        case ast.alias(name=name) | ast.Name(id=name) | ast.Attribute(attr=name) if name in kinds:
            return True
        case ast.Attribute(attr="files" | "rasters" | "catalog", value=owner):
            return ast.unparse(owner).split(".")[-1] == "lidar"
        case ast.Call(func=ast.Name(id="isinstance" | "getattr" | "hasattr" | "type"), args=args):
            return ast.unparse(args[0]).split(".")[-1] == "lidar"
    return False


def test_only_the_sources_know_which_kind_of_lidar_they_are():
    """Other code asks what the lidar offers, so that a new kind needs no change there."""
    branches = [
        f"{name}:{node.lineno}"
        for name, nodes in MODULES.items()
        for node in nodes
        if not name.startswith("standwise.sources") and asks_kind_of_lidar(node)
    ]
    assert branches == []


@pytest.mark.parametrize(
    "code",
    [
        "from standwise.sources.rasters import Rasters",
        "isinstance(source, clouds.Clouds)",
        "project.lidar.rasters",
        "getattr(sources.lidar, 'assumed', None)",
    ],
)
def test_a_branch_on_the_kind_of_lidar_is_recognised(code):
    assert any(map(asks_kind_of_lidar, ast.walk(ast.parse(code))))


def test_every_folder_of_tests_mirrors_a_package():
    folders = {path.parent.relative_to(TESTS) for path in TESTS.rglob("test_*.py")}
    assert [folder for folder in folders if not (ROOT / folder / "__init__.py").is_file()] == []


def test_code_that_tests_share_is_in_one_folder():
    others = [path for path in TESTS.rglob("*.py") if not path.name.startswith("test_")]
    elsewhere = {path.name for path in others if path.parent != TESTS / "helpers"}
    assert elsewhere == {"conftest.py", "pinned_results.py"}


def undocumented(tree):
    """Return the names of the module, classes, public functions and methods without a docstring.

    A function that is defined inside another is not public.
    """
    classes = [node for node in ast.walk(tree) if isinstance(node, ast.ClassDef)]
    functions = [
        node
        for owner in (tree, *classes)
        for node in owner.body
        if isinstance(node, ast.FunctionDef) and not node.name.startswith("_")
    ]
    definitions = (tree, *classes, *functions)
    return [getattr(node, "name", "module") for node in definitions if not ast.get_docstring(node)]


def vague_names(tree):
    """Return each use of a name that says nothing about its value."""
    uses = []
    for node in ast.walk(tree):
        match node:
            case ast.Name(id="it" | "one" as name) | ast.arg(arg="it" | "one" as name):
                uses.append(f"{name} on line {node.lineno}")
            case ast.Starred(value=ast.Name(id="how") | ast.Attribute(attr="how")):
                uses.append(f"*how on line {node.lineno}")
    return uses


@pytest.mark.parametrize("find_faults", [undocumented, vague_names])
def test_the_source_keeps_the_plain_style(find_faults):
    # The first node of a module is its whole tree.
    faults = {name: find_faults(nodes[0]) for name, nodes in MODULES.items()}
    assert {name: faults[name] for name in faults if faults[name]} == {}


def test_missing_docstrings_are_recognised():
    code = """
class Plot:
    def area(self):
        def inner(): ...
    def _side(self): ...
def fit(): ...
"""
    assert undocumented(ast.parse(code)) == ["module", "Plot", "fit", "area"]


@pytest.mark.parametrize("code", ["[0 for it in plots]", "lambda one: 0", "fit(*how)"])
def test_a_vague_name_is_recognised(code):
    assert len(vague_names(ast.parse(code))) == 1


def test_a_check_loads_no_model_and_no_compiler():
    code = "import sys, standwise.workflow.check; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "numba", "matplotlib"} & set(loaded)
