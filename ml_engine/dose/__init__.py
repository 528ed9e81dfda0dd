"""Dose in Gy from deliveries, beam models and a patient, and the fit of a beam model to scans.

`engine` joins the steps: `views` gives the fluence from each direction, `release` the energy that it releases,
and `electrons` and `scatter` carry that energy to where it is absorbed.
"""
