"""A Django project whose tasks run under pgrondo, or under Celery."""
