"""Start the QGIS whose ``qgis_process`` is on the path, without a screen or the user's profile."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest

QGIS_PROCESS = shutil.which("qgis_process")
QGIS_PYTHON = QGIS_PROCESS and shutil.which("python3", path=Path(QGIS_PROCESS).parent)
needs_qgis = pytest.mark.skipif(
    not QGIS_PYTHON, reason="QGIS is absent; install Debian's qgis and python3-qgis"
)


def start(arguments, home, **variables):
    """Run one of QGIS's programs, with its settings in the folder ``home``."""
    prefix = Path(QGIS_PROCESS).parents[1]
    environment = {
        "PATH": f"{prefix / 'bin'}{os.pathsep}{os.defpath}",
        "HOME": home,
        "LANG": "C.UTF-8",
        "QT_QPA_PLATFORM": "offscreen",
        "QGIS_PREFIX_PATH": prefix,
        "PROJ_LIB": prefix / "share/proj",
        "PYTHONPATH": os.pathsep.join(
            str(prefix / "share/qgis" / folder) for folder in ("python", "python/plugins")
        ),
    }
    return subprocess.run(
        arguments, env=environment | variables, capture_output=True, encoding="utf-8", timeout=600
    )


def open_in_qgis(out, *files, draw=()):
    """Return what QGIS makes of a project or of single files. Its pictures are put in ``out``."""
    out.mkdir(exist_ok=True)
    script = Path(__file__).with_name("inside_qgis.py")
    finished = start([QGIS_PYTHON, script, out, *files], home=out, DRAW="\n".join(draw))
    assert finished.returncode == 0, finished.stderr
    return json.loads((out / "seen.json").read_text(encoding="utf-8"))
