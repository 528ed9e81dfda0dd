import django_filters

from apps.registry.models import ModelStatus, Task


class VersionFilter(django_filters.FilterSet):
    task = django_filters.ChoiceFilter(choices=Task.choices, label="Task")
    status = django_filters.ChoiceFilter(choices=ModelStatus.choices, label="Status")
