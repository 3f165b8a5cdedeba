"""Estimate the change between two flights, as the difference of two estimates.

``cells`` maps the change and sums the lost tree tops, ``areas`` gives the change of stands, groups
and the whole, ``errors`` gives its margins, and ``disturbances`` gives each polygon's removal.
"""
