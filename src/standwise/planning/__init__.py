"""Before the field work: where to put plots, and where the stands are."""
