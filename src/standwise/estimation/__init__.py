"""Estimates of areas from mapped cells: means, errors, tree lists and diagnostics.

Nothing here writes a result.
"""
