"""The last stage: write maps, tables, the workbook, the FVS database and the report."""
