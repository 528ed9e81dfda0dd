"""A patient's CT, structures and doses. It knows nothing of planning goals, and needs no target.

Arrays and vectors are (z, y, x), laid as the patient lies on the couch: see ``positions``.
"""
