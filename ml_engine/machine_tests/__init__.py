"""Machine tests: portal images sorted, measured through pylinac and judged, and Varian's own daily check.

``results``, ``verdicts``, ``grouping`` and ``performance_check`` load no pylinac, SciPy or pydicom.
Only ``analysis`` and the modules behind it (of fences, VMAT tests, balls and pictures) load pylinac.
"""
