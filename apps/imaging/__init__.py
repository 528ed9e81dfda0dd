"""Patients, with their CTs, structure sets and planned doses. Nothing here needs a plan, a target or a goal."""
