"""Removing an ion chamber's blur from beam profiles. Only ``network`` and what trains it import torch."""
