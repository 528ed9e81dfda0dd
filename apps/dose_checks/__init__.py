"""Each plan's dose recalculated before treatment, and each fraction's dose from its logs."""
