"""Add a command's results to the user's project, and take them out before they are replaced.

Every layer and group that is added is marked with its *job*, which is the path of the project file
or of the output folder. So the user's own layers are never taken out.
"""

from __future__ import annotations

from pathlib import Path

from qgis.core import QgsLayerTree, QgsLayerTreeGroup, QgsProject, QgsVectorLayer

JOB_PROPERTY = "standwise/job"


def load_results(project: QgsProject, folder: Path, job: str) -> None:
    """Add the layers of a folder's ``inventory.qgz``, or else its stands, on top of a project."""
    results = QgsProject()
    if (folder / "inventory.qgz").is_file():
        results.read(str(folder / "inventory.qgz"))
    elif (folder / "stands.gpkg").is_file():
        results.setTitle(folder.name)
        areas = QgsVectorLayer(f"{folder / 'stands.gpkg'}|layername=stands", "Estimated areas")
        areas.setReadOnly(True)
        results.addMapLayer(areas)
    if results.mapLayers():
        group = QgsLayerTreeGroup(results.title())
        _copy_members(results.layerTreeRoot(), group, project, job)
        project.layerTreeRoot().insertChildNode(0, group)
    results.clear()


def unload_results(project: QgsProject, job: str) -> None:
    """Take out the layers of an earlier run of this job, since open files cannot be replaced."""
    layers = project.mapLayers().values()
    project.removeMapLayers([layer.id() for layer in layers if _is_of_job(layer, job)])
    _remove_empty_groups(project.layerTreeRoot(), job)


def _copy_members(
    source: QgsLayerTreeGroup, target: QgsLayerTreeGroup, project: QgsProject, job: str
) -> None:
    """Copy a group's layers and groups, with their ticks, into a group of another project."""
    target.setCustomProperty(JOB_PROPERTY, job)
    for member in source.children():
        if QgsLayerTree.isGroup(member):
            copy = target.addGroup(member.name())
            _copy_members(member, copy, project, job)
        else:
            # A clone has a new id, so that the results of several folders can be in one project.
            layer = member.layer().clone()
            layer.setCustomProperty(JOB_PROPERTY, job)
            copy = target.addLayer(project.addMapLayer(layer, False))
        copy.setItemVisibilityChecked(member.itemVisibilityChecked())
        copy.setExpanded(member.isExpanded())
    target.setIsMutuallyExclusive(source.isMutuallyExclusive())


def _remove_empty_groups(parent: QgsLayerTreeGroup, job: str) -> None:
    for group in filter(QgsLayerTree.isGroup, parent.children()):
        _remove_empty_groups(group, job)
        if _is_of_job(group, job) and not group.children():
            parent.removeChildNode(group)


def _is_of_job(layer_or_group: QgsLayerTreeGroup, job: str) -> bool:
    return layer_or_group.customProperty(JOB_PROPERTY) == job
