"""``standwise qgis-plugin``."""

from pathlib import Path


def qgis_plugin(*, out: Path = Path()) -> None:
    """Write the QGIS plugin as standwise_qgis.zip.

    Parameters
    ----------
    out
        The folder for the zip.
    """
    from standwise.workflow.plugin_zip import write_plugin

    print(f"Wrote {write_plugin(out).absolute()}")
    print("In QGIS, choose Plugins > Manage and Install Plugins > Install from ZIP.")
