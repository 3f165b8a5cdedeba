"""Figures and the HTML report, which format and word results that are computed elsewhere."""
