"""Pack the QGIS plugin into the zip that QGIS installs."""

import json
import sys
import zipfile
from importlib.resources import files
from pathlib import Path

from standwise import __version__
from standwise.io.staging import staged
from standwise.qgis_plugin.command import INSTALLATION_FILE

PLUGIN_NAME = "standwise_qgis"
"""The plugin's folder, and so its name among QGIS's modules, where it must not hide ours."""

_METADATA = f"""[general]
name=Standwise
version={__version__}
description=Forest inventory from airborne lidar and field plots
about=Processing algorithms that call the standwise command, which is installed outside QGIS.
author=Standwise
qgisMinimumVersion=3.22
qgisMaximumVersion=4.99
supportsQt6=True
hasProcessingProvider=yes
"""


def write_plugin(out: Path) -> Path:
    """Write the zip into a folder, and return its path.

    The zip records how to start this installation, which is seldom on the PATH that QGIS has.
    """
    modules = [file for file in files("standwise.qgis_plugin").iterdir() if file.name[-3:] == ".py"]
    contents = {file.name: file.read_text(encoding="utf-8") for file in modules}
    contents["metadata.txt"] = _METADATA
    # -P keeps Python from importing anything from the folder in which QGIS was started.
    contents[INSTALLATION_FILE] = json.dumps([sys.executable, "-P", "-m", "standwise"])
    name = f"{PLUGIN_NAME}.zip"
    with (
        staged(out, "qgis-plugin", replaces=[name]) as folder,
        zipfile.ZipFile(folder / name, "w", zipfile.ZIP_DEFLATED) as archive,
    ):
        for file_name, text in sorted(contents.items()):
            archive.writestr(f"{PLUGIN_NAME}/{file_name}", text)
    return out / name
