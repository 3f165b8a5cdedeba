"""What follows from the plots' trees: attributes, heights, timber, growth and quality checks."""
