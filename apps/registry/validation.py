"""What the page and the PDF of any model say, around its kind's own evidence."""

from django.utils import timezone

from apps.registry.kinds import Facts, ModelKind, Table
from apps.registry.models import ModelStatus
from apps.registry.selectors import TO_END_A_DOUBT, open_doubts


def status_text(kind: ModelKind) -> str:
    return kind.uses_by_status().get(kind.version.status, "It is not used.")


def notices(kind: ModelKind) -> list[tuple[str, str]]:
    """A model's warnings as (tone, text), gravest first. They are worked out now, so none outlives its cause."""
    version = kind.version
    in_use = version.status == ModelStatus.COMMISSIONED
    doubts = kind.doubts() if version.doubt or in_use else []
    if version.doubt:
        day = timezone.localdate(version.doubt.at)
        if version.doubt.user:
            doubts.insert(0, f"{version.doubt.user} suspended it on {day}: {version.doubt.reason}")
        elif not doubts:
            doubts = [f"What suspended it on {day} has since been corrected or no longer shows."]
        doubts.append(TO_END_A_DOUBT)
    others = [
        f"Model {other} was suspended, so no model is in force for part of its scope ({other.scope}). "
        "Signing this one for that part ends the doubt."
        for other in open_doubts(kind)
    ]
    simulated = ["It was trained on simulated data, and the figures that came with it are simulated."]
    by_tone = {
        "bad": [*doubts, *kind.objections()],
        "warn": [
            *others,
            *(kind.warnings() if in_use else []),
            *kind.cautions(),
            *(simulated if version.simulated else []),
        ],
        "neutral": kind.obstacles(),
    }
    tones: dict[str, str] = {}
    for tone, texts in by_tone.items():
        tones |= {text: tone for text in texts if text not in tones}
    return [(tone, text) for text, tone in tones.items()]


def facts(kind: ModelKind) -> Facts:
    version = kind.version
    return [
        *kind.facts(),
        ("Last signed for", str(version.scope) or "Never commissioned"),
        ("Origin", "Shipped with the platform" if version.shipped else f"{kind.made} here"),
        ("Added", f"{timezone.localtime(version.created_at):%Y-%m-%d %H:%M}"),
    ]


def history(kind: ModelKind) -> Table:
    rows = [
        [
            f"{timezone.localtime(one.at):%Y-%m-%d %H:%M %Z}",
            f"{one.get_status_display()} for {one.scope}" if one.signature_id else one.get_status_display(),
            one.user or "The platform",
            one.reason,
        ]
        for one in kind.version.transitions.select_related("user")
    ]
    return Table("History", ["Time", "Status", "By", "Reason given then"], rows)
