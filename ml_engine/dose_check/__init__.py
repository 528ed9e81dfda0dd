"""Independent checks of a plan's dose, and the dose that its logs say was delivered.

``results``, ``goals``, ``beam_choice`` and ``course`` load nothing slow, so the site may import them.
"""
