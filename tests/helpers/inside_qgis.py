"""Run by QGIS's own Python: open a project or some files, and save what QGIS makes of them.

    python inside_qgis.py OUT FILE...

OUT gets ``seen.json``, ``view.png`` of the first view, and a picture of each layer that is named
in the environment variable DRAW, whose names have a line each.
"""

import json
import os
import sys
from pathlib import Path

from qgis.core import (
    QgsApplication,
    QgsExpression,
    QgsMapRendererSequentialJob,
    QgsMapSettings,
    QgsProject,
    QgsRasterLayer,
    QgsRenderContext,
    QgsUnitTypes,
    QgsVectorLayer,
)
from qgis.PyQt.QtCore import QSize


def draw(layers, extent, path):
    """Save a picture of the layers, and return the labels in it."""
    settings = QgsMapSettings()
    settings.setLayers(layers)
    settings.setDestinationCrs(layers[0].crs())
    settings.setOutputSize(QSize(600, 600))
    settings.setExtent(extent)
    job = QgsMapRendererSequentialJob(settings)
    job.start()
    job.waitForFinished()
    job.renderedImage().save(str(path))
    labels = job.takeLabelingResults()
    return sorted(label.labelText for label in labels.labelsWithinRect(extent))


def describe(layer):
    seen = {"is_valid": layer.isValid(), "source": layer.source(), "crs": layer.crs().authid()}
    if isinstance(layer, QgsRasterLayer):
        legend = [[label, colour.name()] for label, colour in layer.legendSymbologyItems()]
        return {**seen, "renderer": layer.renderer().type(), "legend": legend}
    renderer, context = layer.renderer().clone(), QgsRenderContext()
    context.expressionContext().setFields(layer.fields())
    renderer.startRender(context, layer.fields())
    labels = {item.ruleKey(): item.label() for item in renderer.legendSymbolItems()}
    drawn_as = {}
    for feature in layer.getFeatures():
        context.expressionContext().setFeature(feature)
        name = QgsExpression(layer.displayExpression()).evaluate(context.expressionContext())
        keys = renderer.legendKeysForFeature(feature, context)
        drawn_as[name] = sorted(labels[key] for key in keys if key in labels)
    renderer.stopRender(context)
    aliases = {field.name(): field.alias() for field in layer.fields()}
    return {**seen, "drawn_as": drawn_as, "aliases": aliases}


def open_project(path, out):
    project = QgsProject.instance()
    assert project.read(path), project.error()
    tree, extent = project.layerTreeRoot(), project.viewSettings().defaultViewExtent()
    shown = [node.layer() for node in tree.findLayers() if node.isVisible()]
    layers = {node.name(): node.layer() for node in tree.findLayers()}
    for position, name in enumerate(os.environ.get("DRAW", "").splitlines()):
        draw([layers[name]], layers[name].extent(), out / f"{position}.png")
    return {
        "title": project.title(),
        "crs": project.crs().authid(),
        "area_unit": QgsUnitTypes.encodeUnit(project.areaUnits()),
        "shown": [layer.name() for layer in shown],
        "labels": draw(shown, extent, out / "view.png"),
        "layers": [{"name": node.name(), **describe(node.layer())} for node in tree.findLayers()],
    }


def open_alone(paths, out):
    layers = [(QgsRasterLayer if path.endswith(".tif") else QgsVectorLayer)(path) for path in paths]
    labels = draw(layers, layers[0].extent(), out / "view.png")
    return {"labels": labels, "layers": [describe(layer) for layer in layers]}


if __name__ == "__main__":
    application = QgsApplication([], True)
    application.initQgis()
    out, files = Path(sys.argv[1]), sys.argv[2:]
    seen = open_project(files[0], out) if files[0].endswith(".qgz") else open_alone(files, out)
    (out / "seen.json").write_text(json.dumps(seen), encoding="utf-8")
    QgsProject.instance().clear()
    application.exitQgis()
