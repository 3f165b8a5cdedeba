"""The Processing algorithms that check and run a project file, and what all algorithms share."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import Any

from processing.core.ProcessingConfig import ProcessingConfig
from qgis.core import (
    QgsProcessingAlgorithm,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeedback,
    QgsProcessingOutputFolder,
    QgsProcessingOutputHtml,
    QgsProcessingOutputString,
    QgsProcessingParameterBoolean,
    QgsProcessingParameterFile,
    QgsProject,
)
from qgis.PyQt.QtCore import QThread

from .command import CommandFailure, find_command, output_folder, percent_done, run_command
from .loading import load_results, unload_results

COMMAND_SETTING = "STANDWISE_COMMAND"


class CommandAlgorithm(QgsProcessingAlgorithm):
    """An algorithm that calls one of the subcommands, and has its name."""

    subcommand = title = description = ""
    job = ""
    """What marks the layers that the algorithm loads (see ``loading.py``)."""
    folder_to_load: Path | None = None

    def name(self) -> str:
        """Return the name by which scripts call the algorithm."""
        return self.subcommand

    def displayName(self) -> str:
        """Return the name in the toolbox."""
        return self.title

    def shortHelpString(self) -> str:
        """Return the help beside the dialog."""
        return self.description

    def createInstance(self) -> CommandAlgorithm:
        """Return a new algorithm of this kind. QGIS makes one for each execution."""
        return type(self)()

    def call(self, arguments: list[str], feedback: QgsProcessingFeedback) -> list[str] | None:
        """Run the subcommand, and return the lines that it printed, or None if it was cancelled."""
        try:
            program = find_command(ProcessingConfig.getSetting(COMMAND_SETTING) or "")
            command = [*program, self.subcommand, *arguments]
            feedback.pushCommandInfo(" ".join(command))
            return run_command(command, partial(_show, feedback), feedback.isCanceled)
        except CommandFailure as failure:
            raise QgsProcessingException(str(failure)) from None

    def path(self, parameters: dict, name: str, context: QgsProcessingContext) -> Path:
        """Return a parameter's file or folder as an absolute path, which is never an option."""
        return Path(self.parameterAsFile(parameters, name, context)).absolute()

    def add_result_options(self) -> None:
        """Add the choice of loading the results, and the report as an output."""
        self.addParameter(QgsProcessingParameterBoolean("LOAD", "Load the results", True))
        self.addOutput(QgsProcessingOutputHtml("REPORT", "Report"))

    def start_job(self, job: Path, context: QgsProcessingContext) -> None:
        """Name the job, and close the results that it loaded last time."""
        self.job = str(job.resolve())
        project = _open_project(context)
        if project is not None:
            unload_results(project, self.job)

    def finish_job(
        self, folder: Path, parameters: dict, context: QgsProcessingContext
    ) -> dict[str, Any]:
        """Note the folder for loading if the user wants that, and return the outputs."""
        if self.parameterAsBoolean(parameters, "LOAD", context):
            self.folder_to_load = folder
        report = folder / "report.html"
        return {"OUTPUT": str(folder), "REPORT": str(report) if report.is_file() else None}

    def postProcessAlgorithm(
        self, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        """Load the results. Returning nothing keeps the outputs as they are."""
        project = _open_project(context)
        if self.folder_to_load is not None and project is not None:
            load_results(project, self.folder_to_load, self.job)
        return {}


class CheckAlgorithm(CommandAlgorithm):
    """``standwise check``."""

    subcommand, title = "check", "Check a project"
    description = (
        "Audits the lidar's headers, the sheets and the stands of a project file, without fitting "
        "anything. The log lists what was found, and any errors to cure before a run."
    )

    def initAlgorithm(self, configuration: dict | None = None) -> None:
        """Declare the parameters and outputs."""
        self.addParameter(_project_parameter())
        self.addOutput(QgsProcessingOutputString("AUDIT", "Audit"))

    def processAlgorithm(
        self, parameters: dict, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        """Run the check, which fails if the project is not ready."""
        lines = self.call([str(self.path(parameters, "PROJECT", context))], feedback)
        return {} if lines is None else {"AUDIT": "\n".join(lines)}


class RunAlgorithm(CommandAlgorithm):
    """``standwise run``."""

    subcommand, title = "run", "Run an inventory"
    description = (
        "Makes the maps, stand tables and report of a project file, in the output folder that the "
        "file names. Layers that were loaded by an earlier run of the same file are removed first. "
        "If you cancel, earlier results stay as they were, and the next run resumes the work."
    )

    def initAlgorithm(self, configuration: dict | None = None) -> None:
        """Declare the parameters and outputs."""
        self.addParameter(_project_parameter())
        self.addOutput(QgsProcessingOutputFolder("OUTPUT", "Output folder"))
        self.add_result_options()

    def prepareAlgorithm(
        self, parameters: dict, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> bool:
        """Close the results that are about to be replaced."""
        self.start_job(self.path(parameters, "PROJECT", context), context)
        return True

    def processAlgorithm(
        self, parameters: dict, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        """Run the inventory."""
        lines = self.call([str(self.path(parameters, "PROJECT", context))], feedback)
        if lines is None:
            return {}
        try:
            return self.finish_job(output_folder(lines), parameters, context)
        except CommandFailure as failure:
            raise QgsProcessingException(str(failure)) from None


def _project_parameter() -> QgsProcessingParameterFile:
    kinds = "Standwise projects (*.toml);;All files (*.*)"
    return QgsProcessingParameterFile("PROJECT", "Project file", fileFilter=kinds)


def _open_project(context: QgsProcessingContext) -> QgsProject | None:
    """Return the user's project, or None if there is none or this thread may not change it."""
    project = context.project()
    return project if project is not None and project.thread() == QThread.currentThread() else None


def _show(feedback: QgsProcessingFeedback, line: str) -> None:
    """Move the progress bar, or put a line into the log."""
    percent = percent_done(line)
    # Any other line ends a step. At zero, the bar only shows that the command is busy.
    feedback.setProgress(percent or 0)
    if line.startswith("Caution:"):
        feedback.pushWarning(line)
    elif percent is None:
        # The log would close up the ordinary spaces that align a table.
        feedback.pushConsoleInfo(line.replace("  ", "\N{NO-BREAK SPACE}" * 2))
