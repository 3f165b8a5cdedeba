"""How the plugin finds and runs the command. None of this needs QGIS."""

import ast
import configparser
import json
import os
import runpy
import sys
import zipfile
from pathlib import Path

import psutil
import pytest
from projects import no_report
from raster_forest import write_raster_forest

import standwise
from standwise.cli import main
from standwise.qgis_plugin.command import (
    CommandFailure,
    command_environment,
    find_command,
    output_folder,
    percent_done,
    run_command,
)

PROGRAM = "standwise.exe" if os.name == "nt" else "standwise"


def run_python(code, show=print, is_cancelled=lambda: False):
    return run_command([sys.executable, "-c", code], show, is_cancelled)


@pytest.fixture
def plugin(tmp_path):
    """The folder of the plugin, as QGIS unpacks it."""
    main(["qgis-plugin", "--out", str(tmp_path)])
    with zipfile.ZipFile(tmp_path / "standwise_qgis.zip") as archive:
        archive.extractall(tmp_path / "plugins")
    (folder,) = (tmp_path / "plugins").iterdir()
    return folder


def test_the_zip_is_a_plugin_that_needs_no_packages_and_no_new_python(plugin):
    metadata = configparser.ConfigParser()
    metadata.read(plugin / "metadata.txt")
    assert metadata["general"]["version"] == standwise.__version__
    imported = set()
    for path in plugin.glob("*.py"):
        for node in ast.walk(ast.parse(path.read_text("utf-8"), feature_version=(3, 8))):
            if isinstance(node, ast.Import):
                imported |= {alias.name.partition(".")[0] for alias in node.names}
            elif isinstance(node, ast.ImportFrom) and node.level:
                assert (plugin / f"{node.module}.py").is_file()
            elif isinstance(node, ast.ImportFrom):
                imported.add(node.module.partition(".")[0])
    assert imported - sys.stdlib_module_names == {"qgis", "processing"}


def test_the_setting_comes_first_then_the_path_then_the_installation(plugin, tmp_path, monkeypatch):
    find = runpy.run_path(str(plugin / "command.py"))["find_command"]
    monkeypatch.setenv("PATH", str(tmp_path))
    assert find("") == [sys.executable, "-P", "-m", "standwise"]
    for name in (PROGRAM, "my own"):
        (tmp_path / name).touch(0o755)
    assert [Path(word) for word in find("")] == [tmp_path / PROGRAM]
    assert find(f' "{tmp_path / "my own"}"') == [str(tmp_path / "my own")]


@pytest.mark.parametrize("setting", ["", "absent", "standwise.BAT", "."])
def test_a_program_that_cannot_be_used_is_met_with_the_cure(setting, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    (tmp_path / "standwise.BAT").touch(0o755)
    with pytest.raises(CommandFailure, match="Settings > Options > Processing"):
        find_command(setting)


def test_the_command_gets_none_of_the_python_or_gdal_of_qgis(tmp_path, monkeypatch):
    names = ["PYTHONHOME", "PYTHONPATH", "PROJ_LIB", "PROJ_DATA", "GDAL_DATA", "GDAL_DRIVER_PATH"]
    for name in [*names, "HTTPS_PROXY"]:
        monkeypatch.setenv(name, str(tmp_path))
    (line,) = run_python("import json, os; print(json.dumps(list(os.environ)))")
    assert set(json.loads(line)) & {*names, "HTTPS_PROXY"} == {"HTTPS_PROXY"}

    root, other = tmp_path / "QGIS", str(tmp_path / "QGIS tools")
    inherited = {"OSGEO4W_ROOT": str(root), "PATH": f"{root / 'bin'}{os.pathsep}{other}"}
    assert command_environment(inherited)["PATH"] == other


def test_lines_arrive_whole_and_in_order():
    code = r"""
import os, sys, time
print("first", file=sys.stderr)
os.write(1, b"5 m\xc2"); time.sleep(0.3); os.write(1, b"\xb3\r\nlast")
"""
    shown = []
    assert run_python(code, shown.append) == shown == ["first", "5 m³", "last"]


def test_the_progress_of_a_step_is_understood():
    code = f"""
import sys, time
sys.path.insert(0, {str(Path(standwise.__file__).parents[1])!r})
from standwise.progress import show_progress, track
with show_progress():
    for seconds in track([1.1, 0, 0, 0], "Mapping"):
        time.sleep(seconds)
"""
    assert [percent_done(line) for line in run_python(code)][:2] == [None, 25]


def test_cancelling_ends_the_process():
    shown = []
    code = "import os, time; print(os.getpid()); time.sleep(600)"
    assert run_python(code, shown.append, is_cancelled=lambda: bool(shown)) is None
    assert not psutil.pid_exists(int(shown[0]))


@pytest.mark.parametrize(
    ("printed", "message"),
    [
        ("Mapping\nError: No plots.\nAdd some.", "Error: No plots.\nAdd some."),
        ("Mapping\nMemoryError", "Standwise ended with status 3.\nMapping\nMemoryError"),
    ],
)
def test_a_failure_has_the_commands_message(printed, message):
    with pytest.raises(CommandFailure) as failure:
        run_python(f"print({printed!r}); raise SystemExit(3)")
    assert str(failure.value) == message


@pytest.mark.parametrize("command", ["run", "validate"])
def test_the_output_folder_is_read_from_the_real_summary(command, tmp_path, capsys):
    project = write_raster_forest(tmp_path / "é é", output="other")
    with no_report():
        main([command, str(project), "--workers", "1"])
    assert output_folder(capsys.readouterr().out.splitlines()) == project.with_name("other")
