"""Find single trees, with their tops and crowns, in lidar returns or in a canopy height raster.

==============  ============================================================================
``foliage``     Sorts returns by pixel. A raster is taken as one return in each pixel.
``candidates``  Finds the local maxima among the returns, and measures what surrounds each.
``tops``        Decides which of those are the tops of trees.
``crowns``      Shares the canopy among the tops.
``detection``   Joins these steps for one window of a survey.
``outlines``    Draws the crowns as polygons.
``search``      Holds the settings.
``matching``    Pairs detected tops with mapped stems.
==============  ============================================================================

Every step looks only a fixed distance around a place, and works in whole ticks of 0.1 mm. A tree
is therefore the same in every window that has a wide enough margin around it.
"""
