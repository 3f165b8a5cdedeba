"""The demonstration: an inventory of a simulated forest, set beside its truth."""

from standwise.workflow.demo_files import DemoFiles, write_demo

__all__ = ["DemoFiles", "write_demo"]
