"""A long coverage-guided run over every parser: ``python -m tests.fuzz``. It needs ``pip install atheris``."""
