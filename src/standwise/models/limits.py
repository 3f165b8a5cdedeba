"""The most plots that the models take. A check of the inputs reads these, and loads no model."""

MAX_AUTO_PLOTS = 50_000
MAX_SPATIAL_PLOTS = 6000
"""A fit holds a few plot-by-plot matrices, and its time grows with the cube of their side."""
