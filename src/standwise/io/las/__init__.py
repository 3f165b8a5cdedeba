"""LAS and LAZ files: their headers, reference systems and points."""
