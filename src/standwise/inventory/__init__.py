"""An estimator made into an inventory: validated, mapped by block, and summed by area."""
