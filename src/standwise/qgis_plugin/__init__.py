"""The Processing plugin for QGIS, which ``standwise qgis-plugin`` packs into a zip.

This code runs in QGIS's own Python, which may be as old as 3.8. It imports only the standard
library, ``qgis`` and itself, and does all its work by calling the ``standwise`` command. Enums are
written with their types, as in ``Behavior.Folder``, which QGIS 4 requires and QGIS 3 allows.
"""


def classFactory(iface: object) -> object:
    """Return the plugin. QGIS calls this function by its name."""
    from .provider import StandwisePlugin

    return StandwisePlugin()
