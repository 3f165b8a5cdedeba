"""From a fitted model and measured cells to maps, tables and the report."""
