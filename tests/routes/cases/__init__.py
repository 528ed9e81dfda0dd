"""One file for each app. See tests/routes/site.py for how to write a case."""
