"""Many models scored on the same held-out plots, and whether their differences are noise."""
