"""The hash-chained trail, and signatures."""
