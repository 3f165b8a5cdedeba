"""The public steps: files and settings in, results out."""
