"""Plot attributes and diameter distributions from tree lists."""
