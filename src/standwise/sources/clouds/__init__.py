"""Turn lidar files into the metrics of cells and plots.

The public functions are imported from ``standwise.workflow.measure``.

Cells are measured in *blocks*, which are squares of about 500 m. A file is decoded in *pieces* of
about a million returns. Each piece is decoded once, sorted by place and saved in a scratch folder.
A block is measured as soon as every file within its reach has been decoded, and its metrics are
saved in the cache as a checkpoint. Pieces are deleted when no block needs them any more.

Plots are measured from *excerpts*. An excerpt is the part of a piece that lies around the plots.

A *tally* is a ``Counter`` of what happened to the returns, such as how many were dropped as noise.
Tallies are added up over pieces, blocks and plots, and become the notes for the user.

=================  =====================================================================
``source``         Point clouds as the source of an inventory.
``cells``          Measures all cells, and reads their metrics back from the cache.
``schedule``       Decides the order of decoding and measuring.
``land``           Chooses the cells and the returns to read, if ``within`` limits them.
``plots``          Measures plots, from the excerpts that ``reader`` gathers.
``job``            The records that the coordinating process and the workers exchange.
``tasks``          The functions that the workers run.
``trees``          Finds all single trees, with ``tree_blocks`` for the workers' part.
``cache_keys``     Names the checkpoints.
``notes``          Turns tallies into notes and errors, with ``terrain_notes``.
``clips``          Recognises files that are only clips around plots.
``flight_dates``   Finds when the files were flown.
``pulses``         Reads back the pulses that were kept for comparing two flights.
=================  =====================================================================

Modules that use numba are imported inside functions, so that only the workers have to load it.
"""
