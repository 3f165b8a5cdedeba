"""The table of subcommands."""

from cyclopts import App

from standwise import __version__

app = App(
    name="standwise",
    help="A forest inventory from airborne lidar and field plots.",
    version=__version__,
    suppress_keyboard_interrupt=False,
    result_action="return_none",
)
study = App(name="study", help="Repeat the simulation studies of the methods' papers.")

app.command("standwise.cli.demo:demo", name="demo")
app.command("standwise.cli.start:init", name="init")
app.command("standwise.cli.start:check", name="check")
app.command("standwise.cli.inventory:run", name="run")
app.command("standwise.cli.inventory:validate", name="validate")
app.command("standwise.cli.inventory:apply", name="apply")
app.command("standwise.cli.compare:compare", name="compare")
app.command("standwise.cli.metrics:metrics", name="metrics")
app.command("standwise.cli.layers:layers", name="layers")
app.command(study)
study.command("standwise.cli.study_indices:indices", name="indices")
study.command("standwise.cli.study_spatial:spatial", name="spatial")
