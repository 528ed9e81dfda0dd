"""From a clinic's water-tank scans to a validated beam model."""
