"""Commands that need no database, or open it in their own way. One module each.

A module's docstring is its help. It has ``add_arguments(parser)`` and ``run(args) -> int``, and imports
anything slow inside ``run``, since listing the commands imports them all.
"""
