"""Where predictors come from: point clouds, metric rasters and columns."""
