"""Which of a set's scans its page shows, and so which a preparation applies to."""

from collections.abc import Callable, Sequence
from typing import Any

from django import forms
from django.http import QueryDict

from apps.scans.models import Scan
from ml_engine.formats.scans.model import DEPTH, PROFILE, ScanFacts

ALL_BEAMS, UNKNOWN = "all", "unknown"


def field_name(field_mm: tuple[float, float] | None) -> str:
    return "{:g}×{:g} mm".format(*field_mm) if field_mm else UNKNOWN


def depth_name(facts: ScanFacts) -> str:
    return UNKNOWN if facts.depth_mm is None else f"{facts.depth_mm:.0f} mm"


def _beam(row: Scan) -> str:
    return row.measured.beam or UNKNOWN


def _kinds(row: Scan) -> set[str]:
    if row.facts.kind != PROFILE:
        return {DEPTH}
    return {PROFILE, row.facts.axis or PROFILE}


_KIND_LABELS = {
    DEPTH: "Depth doses",
    PROFILE: "Profiles",
    "crossline": "Crossline profiles",
    "inline": "Inline profiles",
    "diagonal": "Diagonal profiles",
}


class ScanChoice(forms.Form):
    """The filter on a set's page. A set with several beams opens on its first."""

    beam = forms.ChoiceField(required=False)
    kind = forms.ChoiceField(required=False)
    field = forms.ChoiceField(label="Field size", required=False)
    depth = forms.ChoiceField(required=False)
    scan = forms.CharField(required=False, widget=forms.HiddenInput)

    def __init__(self, rows: Sequence[Scan], asked: QueryDict) -> None:
        self.rows = rows

        def named(name: Callable[[Scan], str], order: Callable[[ScanFacts], Any]) -> list[tuple[str, str]]:
            found = dict.fromkeys(map(name, sorted(rows, key=lambda row: order(row.facts))))
            return [(one, one) for one in found]

        beams = named(_beam, lambda f: (not f.energy, f.radiation == "electrons", f.energy or 0, bool(f.fff)))
        kinds = {kind for row in rows for kind in _kinds(row)}
        depths = named(lambda row: depth_name(row.facts), lambda facts: facts.depth_mm or 0)
        choices = {
            "beam": [*beams, (ALL_BEAMS, "All")],
            "kind": [("", "All"), *(item for item in _KIND_LABELS.items() if item[0] in kinds)],
            "field": [
                ("", "All"),
                *named(lambda r: field_name(r.facts.field_mm), lambda f: f.field_mm or ()),
            ],
            "depth": [("", "All"), *(item for item in depths if item[0] != UNKNOWN)],
        }
        data = {name: asked.get(name, "") for name in self.base_fields}
        data["beam"] = data["beam"] or (ALL_BEAMS if data["scan"] else choices["beam"][0][0])
        super().__init__(data, auto_id="show_%s")
        for name, own in choices.items():
            field: Any = self.fields[name]
            field.choices = own

    @property
    def beam_shown(self) -> str | None:
        """The one beam that is shown, or None if all are."""
        return None if self.data["beam"] == ALL_BEAMS else self.data["beam"]

    @property
    def query(self) -> dict[str, str]:
        return {name: value for name, value in self.data.items() if value}

    def of_beam(self) -> list[Scan]:
        return [row for row in self.rows if self.beam_shown in (None, _beam(row))]

    def chosen(self) -> list[Scan]:
        """The scans that match. A value that the set no longer has matches none."""
        return [
            row
            for row in self.of_beam()
            if self.data["kind"] in ("", *_kinds(row))
            and self.data["field"] in ("", field_name(row.facts.field_mm))
            and self.data["depth"] in ("", depth_name(row.facts))
            and self.data["scan"] in ("", str(row.pk))
        ]
