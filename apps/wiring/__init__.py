"""The one place that connects each signal to its receivers."""
