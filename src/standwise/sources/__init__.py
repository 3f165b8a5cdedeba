"""The sources of predictors: point clouds, canopy and metric rasters, covariates and columns.

``source.py`` says what a source must do, and ``opening.py`` chooses the kind of lidar for some
paths. No code outside this package asks which kind it has.
"""
