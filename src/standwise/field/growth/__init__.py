"""Growth of the plots' trees: learning it from remeasurements, and moving plots to another year.

``visits`` holds what was measured, ``linking`` finds what became of each tree between two visits,
and ``learned`` and ``stature`` model that. ``stated`` is the growth that a user gives instead.
``projection`` moves the trees, and ``errors`` says how wrong that may be.
"""
