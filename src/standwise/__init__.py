"""Forest inventory from airborne lidar and field plots, with honest errors."""

__version__ = "0.1.0"
