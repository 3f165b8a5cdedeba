"""Heights and metrics from point clouds."""
