"""The filters. They live in the URL, and whatever it leaves out is filled in and shown."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import date, timedelta
from typing import Any

from django import forms
from django.http import QueryDict
from django.utils import timezone

from apps.audit.forms import SignatureForm
from apps.core.forms import PLAUSIBLE_DAYS, DateInput, ProseField
from apps.machine_qa import selectors as machine_tests
from apps.machines.limits import LimitBook
from apps.machines.models import Machine, technique_choices
from apps.trends import selectors
from apps.trends.metrics import DOSE_METRICS, EVERY_METRIC, MEASURED, METRICS, PREDICTED, Metric
from apps.trends.selectors import Selection
from ml_engine.criteria import STANDARD, Criteria
from ml_engine.trends.leaves import MOTIONS

USUAL_PERIOD = timedelta(days=91)


def _day(label: str) -> forms.DateField:
    return forms.DateField(label=label, required=False, widget=DateInput, validators=PLAUSIBLE_DAYS)


def _one_of(label: str, choices: Any = ()) -> forms.ChoiceField:
    return forms.ChoiceField(label=label, required=False, choices=choices)


class PeriodForm(forms.Form):
    since = _day("From")
    until = _day("To")

    def __init__(self, query: QueryDict, machine: Machine | None = None) -> None:
        self.shown = query.copy()
        super().__init__(self.shown)
        self.machine = machine

    def period(self) -> Selection:
        """The chosen period. By default it is the last three months, or the last three with any fields."""
        machine = self.cleaned_data.get("machine") or self.machine
        since, until = self.cleaned_data.get("since"), self.cleaned_data.get("until")
        if not until:
            until, newest = max(timezone.localdate(), since or date.min), selectors.newest_day(machine)
            if not since and newest and until - newest > USUAL_PERIOD:
                until = newest
        since = since or until - USUAL_PERIOD
        if since > until:
            raise forms.ValidationError("The period ends before it begins.")
        self.shown["since"], self.shown["until"] = str(since), str(until)
        return Selection(since, until, machine)

    def choose(self, name: str, options: dict[str, Any], labels: dict[str, str] | None = None) -> Any:
        """Offer the options that the other filters give; take the one that is asked for, or the first."""
        choices = labels or {key: str(option) for key, option in options.items()}
        self.fields[name].widget.choices = list(choices.items()) or [("", "None yet")]
        asked = self.cleaned_data.get(name)
        if asked and asked not in options:
            self.add_error(name, "There is no such choice.")
            return None
        self.shown[name] = key = asked or next(iter(options), "")
        return options.get(key)


def _depending(label: str) -> forms.CharField:
    """A drop-down whose options depend on the other filters. ``choose`` sets them."""
    return forms.CharField(label=label, required=False, strip=False, widget=forms.Select)


class TrendForm(PeriodForm):
    machine = forms.ModelChoiceField(Machine.objects.all(), required=False, empty_label="All")  # type: ignore[assignment]
    technique = _one_of("Technique", lambda: {"": "All", **technique_choices()})
    energy = _depending("Energy")
    model = _depending("Predicted by")
    criteria = _depending("Predicted at")
    results = _depending("Measured results")
    gamma = _depending("Gamma criteria")
    field_order = ["metric", "machine", "technique", "energy", "since", "until"]

    selection: Selection
    results_left_out = 0

    def shows(self, metric: Metric) -> bool:
        raise NotImplementedError

    def clean(self) -> dict[str, Any]:
        energies = {energy: energy for energy in selectors.energies()}
        found = replace(
            self.period(),
            technique=self.cleaned_data.get("technique", ""),
            energy=self.choose("energy", {"": "", **energies}, {"": "All", **energies}) or "",
        )
        if self.shows(PREDICTED):
            usual = LimitBook().rates(found.machine.pk if found.machine else None, found.technique).criteria
            offered: list[Criteria] = sorted(STANDARD, key=lambda criteria: criteria != usual)
            found = replace(
                found, criteria=self.choose("criteria", {one.label: one for one in offered}) or offered[0]
            )
            models = {str(one.pk): one for one in selectors.models_by_relevance(found)}
            found = replace(found, model=self.choose("model", models))
        else:
            del self.fields["model"], self.fields["criteria"]
        if self.shows(MEASURED):
            counts, incomplete = selectors.series_counts(found)
            series = self.choose("results", {str(one): one for one in counts})
            self.results_left_out = sum(counts.values()) - counts.get(series, 0) + incomplete
            found = replace(found, results=series)
        else:
            del self.fields["results"]
        if any(self.shows(metric) for metric in DOSE_METRICS.values() if metric.is_rate):
            # Criteria that no selected check has stay on offer, so that changing another filter is no error.
            used = [*selectors.gamma_criteria(found), *filter(None, [self.cleaned_data.get("gamma")])]
            found = replace(found, gamma=self.choose("gamma", {one: one for one in used}) or "")
        else:
            del self.fields["gamma"]
        self.selection = found
        return self.cleaned_data


class OverviewForm(TrendForm):
    by = _one_of("A line for each", {"machine": "Machine", "technique": "Technique", "energy": "Energy"})
    metrics: Mapping[str, Metric] = METRICS

    def shows(self, metric: Metric) -> bool:
        return metric.key in self.metrics

    def clean(self) -> dict[str, Any]:
        cleaned = super().clean()
        self.shown["by"] = cleaned["by"] = cleaned.get("by") or (
            "technique" if cleaned.get("machine") else "machine"
        )
        return cleaned


class DoseOverviewForm(OverviewForm):
    metrics = DOSE_METRICS


class MetricForm(TrendForm):
    metric = _one_of("Show", {key: metric.label for key, metric in EVERY_METRIC.items()})

    @property
    def chosen(self) -> Metric:
        return EVERY_METRIC.get(self.cleaned_data.get("metric", ""), MEASURED)

    def shows(self, metric: Metric) -> bool:
        self.shown["metric"] = self.chosen.key
        return metric is self.chosen


class ControlForm(MetricForm):
    baseline_since = _day("Baseline from")
    baseline_until = _day("Baseline to")


class LeavesForm(PeriodForm):
    show = _one_of("Show", {"offset": "Mean offset", "rms": "RMS error"})
    motion = _one_of("Fields", {"": "All", **MOTIONS})
    leaf = _depending("Leaf")

    selection: Selection

    def clean(self) -> dict[str, Any]:
        self.selection = self.period()
        return self.cleaned_data


class MonthForm(forms.Form):
    month = forms.DateField(
        input_formats=["%Y-%m"],
        required=False,
        validators=PLAUSIBLE_DAYS,
        widget=forms.DateInput({"type": "month", "placeholder": "2026-01"}, "%Y-%m"),
    )


class MonthSignatureForm(SignatureForm):
    reason = ProseField(label="Comment", required=False)


class MachineTestForm(PeriodForm):
    test = _depending("Test")
    figure = _depending("Figure")
    baseline_since = _day("Baseline from")
    baseline_until = _day("Baseline to")
    field_order = ["test", "figure"]

    def clean(self) -> dict[str, Any]:
        """By default, the year up to the test's latest result."""
        assert self.machine
        data, done = self.cleaned_data, machine_tests.series_of(self.machine)
        self.series, labels = self.choose("test", {one.key: one for one in done}), {"": "The main one"}
        if self.series:
            latest = machine_tests.of_series(machine_tests.results(), self.machine.pk, self.series)[0]
            labels |= {one.label: one.label for one in latest.figures[1:]}
            data["until"] = data.get("until") or max(
                timezone.localdate(latest.taken_at), data.get("since") or date.min
            )
        if data.get("figure") not in labels:  # it was of the test that was shown before
            data["figure"] = ""
        self.choose("figure", labels)
        if data.get("until") and not data.get("since"):
            data["since"] = max(data["until"] - timedelta(days=365), PLAUSIBLE_DAYS[0].limit_value)
        self.selection = self.period()
        return data
