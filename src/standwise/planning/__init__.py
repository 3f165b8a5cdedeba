"""Planning before the field work: where to put plots, and where the stands are.

``plots`` draws a sample of plots, with the help of ``room``, ``lattice`` and ``pivotal``.
``stands`` delineates stands: ``regions`` groups the cells, and ``outlines`` turns the groups into
polygons. Both use ``structure`` to summarise the metrics, and ``cover`` to relate polygons to
cells.
"""
