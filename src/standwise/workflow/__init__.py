"""The public steps: files and settings in, results out.

These words recur in all of its modules:

- A *source* is anything that gives predictors: the lidar, columns of the sheets, or a covariate.
- A *metric* is a summary of the lidar over a plot or a cell, such as a height percentile.
- A *target* says in which CRS, and on which ground, the coordinates of a sheet must end up.
- *Findings* gather the errors and notes, so that the user gets them all at once. Within
  ``with findings.attempt()``, an input error is recorded and the work goes on after the block.
- Results are *staged*: written to a temporary folder, and moved into place once all are complete.

A ``Note`` has a fact, which the report shows, and advice, which only the analyst sees.
``findings.advise`` adds a note that has only advice. ``findings.watch_errors()`` returns a watch
whose ``has_errors`` tells whether any error has been recorded since that call.
"""
