"""Views import ``apps.scans.review`` when called: it loads SciPy, which the site does not wait for at start-up."""
