"""Compare many models on the same test plots, and test whether their differences are noise."""
