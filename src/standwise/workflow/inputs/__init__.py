"""A project's files, read and checked before any long work."""
