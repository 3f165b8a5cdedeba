"""The ``[compare]`` section."""

from standwise.project.section import Section


class CompareSettings(Section):
    pass
