"""The methods that a project can choose, each behind the same small interface."""
