"""Statistics over time: control limits and leaf drift. NumPy only."""
