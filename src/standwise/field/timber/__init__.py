"""What each tree holds: volume, timber products, biomass, carbon and value."""
