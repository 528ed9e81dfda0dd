import django_filters

from apps.jobs.models import Job, Queue


class JobFilter(django_filters.FilterSet):
    state = django_filters.ChoiceFilter(choices=Job.State.choices, label="State")
    queue = django_filters.ChoiceFilter(choices=Queue.choices, label="Queue")
