"""Dose prediction for new beam geometries: a quickly optimised plan, corrected by three networks.

``case``, ``goals``, ``geometry`` and ``grid`` need only NumPy. Start from ``predict.predict``.
"""
