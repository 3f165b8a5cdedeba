"""The table of subcommands. Each is imported only when it is called."""

from cyclopts import App

from standwise import __version__

COMMANDS = {
    "demo": ("demo", "Simulate a forest, make its inventory, and compare that with the truth."),
    "init": ("start", "Look at a folder and write a project file."),
    "check": ("start", "Audit a project's inputs, without fitting."),
    "run": ("inventory", "Make the whole inventory: maps, tables, tree lists and a report."),
    "validate": ("inventory", "Score the model on held-out plots, and map nothing."),
    "compare": ("compare", "Score many models on the same held-out plots."),
    "apply": ("inventory", "Apply a saved model to other lidar."),
    "estimate": ("estimate", "Estimate any polygons, such as a sale area, from a run's results."),
    "plan": ("planning", "Place field plots, from the lidar alone."),
    "delineate": ("planning", "Draw stands from the lidar."),
    "trees": ("trees", "Find single trees, with their heights and crowns."),
    "metrics": ("metrics", "Measure lidar metrics on cells or plots."),
    "layers": ("layers", "Find canopy layers on cells or plots."),
    "qgis-plugin": ("qgis", "Write the plugin for QGIS, as a zip to install."),
}
"""For each subcommand, the module in this package that has its function, and its line of help."""
STUDIES = {
    "indices": ("study_indices", "How the index H responds to bin width and error."),
    "spatial": ("study_spatial", "The spatial linear model against k-NN and regression."),
}


def _register(parent: App, commands: dict[str, tuple[str, str]]) -> None:
    """Add commands to an app by their import paths, so that none is imported yet."""
    for position, (name, (module, text)) in enumerate(commands.items()):
        function = name.replace("-", "_")
        parent.command(
            f"standwise.cli.{module}:{function}", name=name, help=text, sort_key=position
        )


app = App(
    name="standwise",
    help="A forest inventory from airborne lidar and field plots.",
    help_format="plaintext",  # loading the Markdown renderer would double the wait for help
    version=__version__,
    suppress_keyboard_interrupt=False,
    result_action="return_none",
)
study = App(
    name="study", help="Repeat the simulation studies of the papers.", sort_key=len(COMMANDS)
)
_register(app, COMMANDS)
_register(study, STUDIES)
app.command(study)
