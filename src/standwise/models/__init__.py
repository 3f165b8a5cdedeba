"""Models that predict forest attributes, their validation and their errors."""
