"""Simulated forests and simulation studies, where the truth is known."""
