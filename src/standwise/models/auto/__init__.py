"""The default model: for each attribute, a mixed model on a power scale."""
