"""The Processing algorithm that estimates the polygons of any layer from a run's results."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from qgis.core import (
    QgsFeature,
    QgsFeatureRequest,
    QgsProcessing,
    QgsProcessingContext,
    QgsProcessingException,
    QgsProcessingFeatureSource,
    QgsProcessingFeedback,
    QgsProcessingParameterFeatureSource,
    QgsProcessingParameterField,
    QgsProcessingParameterFile,
    QgsProcessingParameterFolderDestination,
    QgsProcessingParameterString,
    QgsProcessingUtils,
    QgsVectorFileWriter,
    QgsWkbTypes,
)

from .algorithms import CommandAlgorithm


class EstimateAlgorithm(CommandAlgorithm):
    """``standwise estimate``."""

    subcommand, title = "estimate", "Estimate areas"
    description = (
        "Gives the estimates, stock table, tree lists and report of any polygons, such as a sale "
        "area, from the results of a run. The layer may be a scratch layer or have unsaved edits, "
        "and you may use only its selected features."
    )

    def initAlgorithm(self, configuration: dict | None = None) -> None:
        """Declare the parameters and outputs."""
        folder = QgsProcessingParameterFile.Behavior.Folder
        polygons = [QgsProcessing.SourceType.TypeVectorPolygon]
        of_areas = {"parentLayerParameterName": "AREAS", "optional": True}
        where = "Only the areas with these values (a FIELD=VALUE on each line)"
        for parameter in (
            QgsProcessingParameterFile("RESULTS", "Results of a run", behavior=folder),
            QgsProcessingParameterFeatureSource("AREAS", "Areas", polygons),
            QgsProcessingParameterField("ID", "Field that names each area", **of_areas),
            QgsProcessingParameterField("GROUP", "Field that groups areas for totals", **of_areas),
            QgsProcessingParameterString("WHERE", where, multiLine=True, optional=True),
            QgsProcessingParameterFolderDestination("OUTPUT", "Output folder"),
        ):
            self.addParameter(parameter)
        self.add_result_options()

    def prepareAlgorithm(
        self, parameters: dict, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> bool:
        """Save the polygons, and then close any earlier results, which they may be a layer of."""
        source = self.parameterAsSource(parameters, "AREAS", context)
        if source is None:
            raise QgsProcessingException(self.invalidSourceError(parameters, "AREAS"))
        self.areas_file = QgsProcessingUtils.generateTempFilename("areas.gpkg")
        _save_polygons(source, self.areas_file, context)
        # Each reading of a temporary output's parameter may give another folder.
        self.folder = Path(self.parameterAsString(parameters, "OUTPUT", context)).absolute()
        self.start_job(self.folder, context)
        return True

    def processAlgorithm(
        self, parameters: dict, context: QgsProcessingContext, feedback: QgsProcessingFeedback
    ) -> dict[str, Any]:
        """Run the estimate."""
        results = self.path(parameters, "RESULTS", context)
        arguments = [str(results), self.areas_file, f"--out={self.folder}"]
        options = [
            ("id", self.parameterAsString(parameters, "ID", context)),
            ("group", self.parameterAsString(parameters, "GROUP", context)),
        ]
        conditions = self.parameterAsString(parameters, "WHERE", context)
        options += [("where", line) for line in conditions.splitlines()]
        # After an equals sign, a value that starts with a dash is not taken for an option.
        arguments += [f"--{name}={value}" for name, value in options if value.strip()]
        if self.call(arguments, feedback) is None:
            return {}
        return self.finish_job(self.folder, parameters, context)


def _save_polygons(
    source: QgsProcessingFeatureSource, path: str, context: QgsProcessingContext
) -> None:
    """Write the features as a GeoPackage of flat polygons with straight edges.

    The layer's own file would not do, since it lacks the selection, filter, joins and edits.
    """
    # Processing may be set to skip invalid polygons. The command repairs them, or names them.
    unchecked = QgsProcessingFeatureSource.Flag.FlagSkipGeometryValidityChecks
    features = list(source.getFeatures(QgsFeatureRequest(), unchecked))
    if not features:
        raise QgsProcessingException(
            "There are no areas to estimate. Draw or select at least one polygon."
        )
    options, shape = QgsVectorFileWriter.SaveVectorOptions(), QgsWkbTypes.Type.MultiPolygon
    options.driverName, options.fileEncoding = "GPKG", "UTF-8"
    options.layerOptions = [f"FID={_key_column(features)}", "GEOMETRY_NAME=standwise_geometry"]
    writer = QgsVectorFileWriter.create(
        path, source.fields(), shape, source.sourceCrs(), context.transformContext(), options
    )
    for feature in features:
        if feature.hasGeometry():
            feature.setGeometry(feature.geometry().coerceToType(shape)[0])
        is_open = writer.hasError() == QgsVectorFileWriter.WriterError.NoError
        if not (is_open and writer.addFeature(feature)):
            raise QgsProcessingException(f"The areas could not be saved: {writer.errorMessage()}")
    del writer  # This closes the file.


def _key_column(features: list[QgsFeature]) -> str:
    """Return the name of the GeoPackage's key: ``fid``, unless a field of that name is unfit.

    Such a field may repeat or lack values after features were pasted, split or drawn.
    """
    position = features[0].fields().lookupField("fid")
    if position < 0:
        return "fid"
    values = [feature[position] for feature in features]
    keys = {value for value in values if isinstance(value, int) and value > 0}
    return "fid" if len(keys) == len(features) else "standwise_fid"
