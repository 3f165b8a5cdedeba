"""Write QGIS projects and styles, without QGIS.

``layers.py`` has the records that describe layers, ``styles.py`` writes the look of one layer, and
``project.py`` writes a project of many. The XML is that of QGIS 3.22, which later versions read.
"""
