"""From measured plots to a validated model that can be saved."""
