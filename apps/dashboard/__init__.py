"""Today, and the first start."""
