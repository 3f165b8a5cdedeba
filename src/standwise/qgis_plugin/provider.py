"""The plugin, and its entry in the Processing toolbox."""

from processing.core.ProcessingConfig import ProcessingConfig, Setting
from qgis.core import QgsApplication, QgsProcessingProvider

from .algorithms import COMMAND_SETTING, CheckAlgorithm, RunAlgorithm
from .estimate import EstimateAlgorithm


class StandwiseProvider(QgsProcessingProvider):
    """The algorithms, and the setting that says where the command is."""

    def id(self) -> str:
        """Return the start of the algorithms' ids, as in ``standwise:run``."""
        return "standwise"

    def name(self) -> str:
        """Return the name in the toolbox."""
        return "Standwise"

    def load(self) -> bool:
        """Add the setting to Processing's options, and list the algorithms."""
        label = "The standwise program (leave empty to have it found)"
        ProcessingConfig.settingIcons[self.name()] = self.icon()
        ProcessingConfig.addSetting(
            Setting(self.name(), COMMAND_SETTING, label, "", valuetype=Setting.FILE)
        )
        ProcessingConfig.readSettings()
        self.refreshAlgorithms()
        return True

    def unload(self) -> None:
        """Take the setting out of Processing's options."""
        ProcessingConfig.removeSetting(COMMAND_SETTING)

    def loadAlgorithms(self) -> None:
        """List the algorithms."""
        for algorithm in (CheckAlgorithm(), RunAlgorithm(), EstimateAlgorithm()):
            self.addAlgorithm(algorithm)


class StandwisePlugin:
    """What QGIS starts and stops. It has no menus or buttons of its own."""

    def initProcessing(self) -> None:
        """Add the provider. ``qgis_process`` calls this in place of ``initGui``."""
        self.provider = StandwiseProvider()
        QgsApplication.processingRegistry().addProvider(self.provider)

    def initGui(self) -> None:
        """Add the provider in the desktop program."""
        self.initProcessing()

    def unload(self) -> None:
        """Remove the provider."""
        QgsApplication.processingRegistry().removeProvider("standwise")
