"""Run by QGIS's own Python: start the installed plugin, and then run a script that uses it.

    python inside_qgis_plugin.py PLUGINS SCRIPT

The script has all of ``qgis.core``, ``project``, and ``execute``, which runs an algorithm in the
background, as its dialog does.
"""

import faulthandler
import sys

import qgis.core
from qgis.core import (
    QgsApplication,
    QgsProcessingAlgRunnerTask,
    QgsProcessingContext,
    QgsProcessingFeedback,
    QgsProject,
)
from qgis.PyQt.QtCore import QEventLoop

MAX_SECONDS = 300
"""A script that hangs is ended after this time, and says where it was."""


def execute(name, feedback=None, **parameters):
    """Return an algorithm's outputs, or None if it failed or was cancelled."""
    context, feedback = QgsProcessingContext(), feedback or QgsProcessingFeedback()
    context.setProject(QgsProject.instance())
    algorithm = QgsApplication.processingRegistry().algorithmById(f"standwise:{name}")
    task = QgsProcessingAlgRunnerTask(algorithm, parameters, context, feedback)
    if task.isCanceled():  # Its preparation failed.
        print(feedback.textLog(), file=sys.stderr)
        return None
    loop, outcomes = QEventLoop(), []
    task.executed.connect(lambda is_done, outputs: outcomes.append(outputs if is_done else None))
    task.executed.connect(loop.quit)
    QgsApplication.taskManager().addTask(task)
    if not outcomes:
        loop.exec()
    print(feedback.textLog(), file=sys.stderr)
    return outcomes[0]


if __name__ == "__main__":
    faulthandler.dump_traceback_later(MAX_SECONDS, exit=True)
    application = QgsApplication([], True)
    application.initQgis()
    plugins, script = sys.argv[1:]
    sys.path.append(plugins)
    plugin = __import__("standwise_qgis").classFactory(None)
    plugin.initGui()
    exec(script, {**vars(qgis.core), "project": QgsProject.instance(), "execute": execute})
    QgsProject.instance().clear()
    plugin.unload()
    application.exitQgis()
