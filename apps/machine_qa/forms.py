from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime, time
from typing import Any

from django import forms
from django.utils import timezone

from apps.audit.forms import SignatureForm
from apps.core.access import Request
from apps.core.forms import PLAUSIBLE_DAYS, DateInput, ProseField, posted
from apps.machine_qa import selectors
from apps.machine_qa.kinds import READING_KINDS, Interval, Series, kind_choices
from apps.machine_qa.models import CONTENTS, Image, Item, Result
from apps.machine_qa.services import schedules
from apps.machine_qa.services.readings import LARGEST_VALUE, Reading
from apps.machine_qa.services.results import checked_time
from apps.machines.models import Machine
from apps.measurements.forms import BytesField, whole_sentences
from ml_engine.errors import InputError
from ml_engine.formats.results.dates import ORDERS
from ml_engine.machine_tests.results import Angles

MAX_SHEET_BYTES, MAX_IMAGE_BYTES = 8 * 2**20, 64 * 2**20
MAX_ITEMS, BLANK_ITEMS = 200, 3
CHOOSE = {"": "Choose one"}


def _linac(if_empty: str = "") -> forms.ModelChoiceField:
    options: dict[str, Any] = {"required": not if_empty, "empty_label": if_empty or CHOOSE[""]}
    return forms.ModelChoiceField(Machine.objects.all(), label="Linac", **options)


def _energy(help_text: str = "") -> forms.CharField:
    return forms.CharField(max_length=16, required=False, help_text=help_text)


class MomentField(forms.DateTimeField):
    """A time that has passed, to the minute."""

    widget = forms.DateTimeInput({"type": "datetime-local"}, "%Y-%m-%dT%H:%M")

    def clean(self, value: Any) -> datetime | None:
        with whole_sentences(forms.ValidationError):
            return (moment := super().clean(value)) and checked_time(moment, timezone.get_current_timezone())


def _moment(typed: datetime, stored: datetime | None) -> datetime:
    """The input has no seconds, and they are not to be corrected away."""
    return stored if stored and stored.replace(second=0, microsecond=0) == typed else typed


class ChangeForm(SignatureForm):
    """Changes or withdraws results. It asks for the password only if one of them has failed."""

    reason = ProseField()

    def __init__(self, request: Request, results: Sequence[Result], **kwargs: Any) -> None:
        failed = [one for one in results if one.is_failed]
        super().__init__(request, selectors.fingerprint(failed), **kwargs)
        self.fields["reason"] = self.fields.pop("reason")
        password = self.fields.pop("password")
        if failed:
            password.help_text = (
                "This sets a failed test aside, so it is signed and listed in the audit pack."
            )
            self.fields["password"] = password

    @property
    def signed(self) -> dict[str, Any]:
        """The reason and ``seen`` that the services take."""
        seen = self.cleaned_data["evidence"] if "password" in self.fields else ""
        return {"reason": self.cleaned_data["reason"], "seen": seen}


class SignForm(SignatureForm):
    text = ProseField(label="Comment", required=False)


class MoveForm(ChangeForm):
    machine = _linac()


class ReadingForm(forms.Form):
    machine = _linac()
    kind = forms.ChoiceField(label="Test", choices=CHOOSE | READING_KINDS)
    energy = _energy("For a test of the beam, such as 6X, 10FFF or 9E.")
    value = forms.FloatField(
        label="Reading",
        help_text="In the unit of its baseline. For a fence or an isocentre, the largest error in mm.",
    )
    taken_at = MomentField(label="Done at", required=False, help_text="Empty means now.")
    device = forms.CharField(max_length=200, required=False)
    comment = ProseField(required=False)

    def reading(self, old: Result | None = None) -> Reading:
        data = self.cleaned_data
        taken_at = _moment(data["taken_at"] or timezone.now(), old.taken_at if old else None)
        return Reading(
            data["machine"],
            Series.of(data["kind"], data["energy"]),
            taken_at,
            data["value"],
            data["device"],
            data["comment"],
            has_time=not old or old.has_time or taken_at != old.taken_at,
        )


class CorrectionForm(ChangeForm, ReadingForm):
    taken_at = MomentField(label="Done at")

    def __init__(self, request: Request, old: Result) -> None:
        super().__init__(
            request, [old], initial=vars(old) | {"machine": old.machine_id, "value": old.reading}
        )


class SheetForm(forms.Form):
    file = BytesField(MAX_SHEET_BYTES, label="CSV or xlsx file")
    machine = _linac("As its Linac column says")
    kind = forms.ChoiceField(
        label="Test", required=False, choices={"": "As its Test column says"} | READING_KINDS
    )
    energy = _energy("Only if the sheet names none.")
    date_order = forms.ChoiceField(
        label="Order of dates", required=False, choices={"": "As the dates show"} | ORDERS
    )


class AddImageForm(forms.Form):
    file = BytesField(MAX_IMAGE_BYTES, label="RT Image")
    machine = _linac("As the image says")


def _angle(label: str) -> forms.FloatField:
    return forms.FloatField(label=f"{label} (°)", required=False, min_value=-360, max_value=360)


class AlikeForm(ChangeForm):
    """About an image and, if the box is ticked, the others of its session."""

    alike = forms.BooleanField(required=False)

    def __init__(
        self, request: Request, image: Image, others: list[Image], words: str, **kwargs: Any
    ) -> None:
        self.image, self.others = image, others
        super().__init__(request, selectors.results_of_images([image, *others]), **kwargs)
        self.own = selectors.results_of_images([image])
        self.fields["alike"].label = words.format(f"{len(others)} other image{'s' * (len(others) > 1)}")
        if not others:
            del self.fields["alike"]
        if "password" in self.fields and not any(one.is_failed for one in self.own):
            self.fields[
                "password"
            ].help_text = "One of the other images is of a failed test, which a tick sets aside."

    @property
    def chosen_others(self) -> list[Image]:
        return self.others if self.cleaned_data.get("alike") else []

    @property
    def signed(self) -> dict[str, Any]:
        """The page showed the failures of the whole session, and the signature is for those that are set aside."""
        signed = super().signed
        if signed["seen"] and not self.chosen_others:
            signed["seen"] = selectors.fingerprint(one for one in self.own if one.is_failed)
        return signed


class NameForm(AlikeForm):
    content = forms.ChoiceField(
        label="It shows", choices=CHOOSE | {key: name for key, name in CONTENTS.items() if key != "unclear"}
    )
    machine = _linac()
    taken_at = MomentField(label="Taken at")
    gantry_deg, collimator_deg, couch_deg = _angle("Gantry"), _angle("Collimator"), _angle("Couch")
    field_order = ["content", "machine", "alike"]

    def __init__(self, request: Request, image: Image) -> None:
        initial: dict[str, Any] = {
            "content": image.content,
            "machine": image.machine_id,
            "taken_at": image.taken_at,
        }
        initial |= asdict(image.angles) | {"alike": lambda: not image.machine_id}
        words = "The same linac for the {} of this session"
        super().__init__(request, image, selectors.images_alike(image), words, initial=initial)
        self.fields["reason"].required = bool(self.own)

    @property
    def chosen_others(self) -> list[Image]:
        return super().chosen_others if self.cleaned_data["machine"] != self.image.machine else []

    @property
    def named(self) -> dict[str, Any]:
        data = self.cleaned_data
        return {
            "machine": data["machine"],
            "content": data["content"],
            "taken_at": _moment(data["taken_at"], self.image.taken_at),
            "angles": Angles(**{name: data[name] for name in asdict(Angles())}),
            "alike": self.chosen_others,
        }


def _number(label: str, **options: Any) -> forms.FloatField:
    return forms.FloatField(label=label, required=False, max_value=LARGEST_VALUE, **options)


class ItemForm(forms.Form):
    kind = forms.ChoiceField(label="Test", choices={"": "Add a test"} | kind_choices())
    energy = _energy()
    interval = forms.ChoiceField(label="Due", required=False, choices=[("", "Never"), *Interval.choices])
    baseline = _number("Baseline", min_value=-LARGEST_VALUE)
    limit = _number("Limit", min_value=0.01)
    segment_limit = _number("Limit of each segment", min_value=0.01)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        for name, field in self.fields.items():
            field.widget.attrs["aria-label"] = self[name].label
        self.series = Series(self.initial["kind"], self.initial["energy"]) if self.initial else None
        if self.series:
            self._fit(self.series)

    def _fit(self, series: Series) -> None:
        """A stored test keeps its name, and shows only the values that it can have."""
        kind = series.about
        self.fields["kind"].widget, self.fields["energy"].widget = forms.HiddenInput(), forms.HiddenInput()
        defaults = {
            "baseline": "" if kind.reading == "ratio" or kind.is_fence else 0,
            "limit": kind.limit or "",
        }
        for name, default in (defaults | {"segment_limit": kind.segment_limit}).items():
            self.fields[name].widget.attrs["placeholder"] = default and f"{default:g}"
        for name in ("interval", *defaults, "segment_limit"):
            self.fields[name].widget.attrs["aria-label"] = f"{self[name].label} of {series}"
        unused = {
            "baseline": not (kind.has_baseline or kind.is_fence),
            "limit": kind.is_performance_check,
            "segment_limit": not kind.segment_limit,
        }
        for name in filter(unused.get, unused):
            self.fields[name].widget = forms.HiddenInput()

    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        if not self.errors:
            try:
                values = {name: data[name] for name in ("interval", "baseline", "limit", "segment_limit")}
                data["item"] = Item(*Series.of(data["kind"], data["energy"]), **values)
                schedules.check(data["item"])
            except InputError as error:
                raise forms.ValidationError(str(error)) from error
        return data


ItemForms = forms.formset_factory(
    ItemForm,
    extra=BLANK_ITEMS,
    can_delete=True,
    can_delete_extra=False,
    max_num=MAX_ITEMS,
    absolute_max=MAX_ITEMS,
)


class ScheduleForm(SignatureForm):
    applies_from = forms.DateField(
        label="New baselines and limits apply from",
        required=False,
        widget=DateInput,
        validators=list(PLAUSIBLE_DAYS),
        help_text="Empty means now. Readings that passed since an earlier day are judged again.",
    )
    reason = ProseField()

    def __init__(self, request: Request, machine: Machine) -> None:
        super().__init__(request, schedules.fingerprint(machine))
        # After a colleague's change the rows start again from theirs, so that signing again undoes nothing.
        sent = {} if self.is_stale else posted(request)
        self.rows = ItemForms(**sent, initial=[vars(one) for one in schedules.to_edit(machine)])

    def clean_applies_from(self) -> datetime | None:
        if not (day := self.cleaned_data["applies_from"]):
            return None
        if day > timezone.localdate():
            raise forms.ValidationError("That day has not come yet.")
        return datetime.combine(day, time(), timezone.get_current_timezone())

    def clean(self) -> dict[str, Any]:
        data = super().clean()
        if not self.rows.is_valid():
            raise forms.ValidationError("A test above has something to put right.")
        return data

    @property
    def items(self) -> list[Item]:
        kept = (row.cleaned_data for row in self.rows if row not in self.rows.deleted_forms)
        return [data["item"] for data in kept if data]
