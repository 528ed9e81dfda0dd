"""Background work: a row for each job, run through Celery."""
