"""The project file and its settings."""

from standwise.project.settings import Project, load_project

__all__ = ["Project", "load_project"]
