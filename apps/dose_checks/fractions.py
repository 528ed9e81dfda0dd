"""Calculates and stores what each fraction's logs did to the dose."""

from collections.abc import Sequence
from functools import cache, partial

from apps.deliveries import analysis
from apps.deliveries.models import Field
from apps.dose_checks import selectors
from apps.dose_checks.models import Basis, DeliveredDose, DeliveredVerdict, PlanDose, Volumes
from apps.dose_checks.visits import Visit, has_finding, visits_of, with_a_course
from apps.files.services import read
from apps.imaging.volumes import store_volume
from apps.machines.limits import LimitBook
from apps.plans.models import Plan
from ml_engine.dose_check.course import course_dose
from ml_engine.dose_check.delivered import LoggedField, fraction_dose, fraction_volume
from ml_engine.dose_check.delivered_results import OUTCOMES, CourseDose, Effect
from ml_engine.dose_check.prepared import Prepared
from ml_engine.errors import InputError
from ml_engine.progress import Progress

State = DeliveredDose.State
MADE_UP = "It made up what an earlier fraction lacked, so the two are judged together."


def _logged(visit: Visit) -> list[LoggedField]:
    reread = cache(analysis.reread)  # one log can hold several of its fields
    return [
        LoggedField(
            key=str(field.pk),
            beam=field.beam.number,
            field=reread(field.log).fields[field.index],
            alone=has_finding(field),
        )
        for field in visit.fields
        if field.beam
    ]


class _Calculator:
    """One plan's patient and rules, loaded once for all its fractions."""

    def __init__(self, plan: Plan, state: PlanDose) -> None:
        self.plan, self.state = plan, state
        prepared_id = Basis.objects.values_list("prepared", flat=True).get(pk=state.basis_id or 0)
        self.prepared = Prepared.from_bytes(read(prepared_id))
        self.book = LimitBook()
        self.techniques = set(plan.beams.values_list("technique", flat=True))

    def row(
        self, visit: Visit, earlier: DeliveredDose | None, before: Sequence[DeliveredDose]
    ) -> DeliveredDose:
        """``earlier`` is a result of the same logs, whose limits hold, and ``before`` are the fractions until now."""
        basis, machine_id = self.prepared.basis, visit.fields[0].machine_id
        row = DeliveredDose(
            plan=self.plan,
            machine_id=machine_id,
            technique=self.plan.main_technique,
            energy=self.plan.main_energy,
            basis_id=self.state.basis_id,
            key=visit.key,
            field_ids=[field.pk for field in visit.fields],
            revisions=[field.revision for field in visit.fields],
            is_of_a_course=visit.is_of_a_course,
            is_irregular=visit.is_irregular,
            is_from_before=all(field.pk <= self.state.newest_earlier_field for field in visit.fields),
            is_commissioned=basis.is_commissioned,
            in_water=basis.in_water,
            limits=earlier.limits if earlier else self.book.dose(machine_id, self.techniques).of_delivery,
        )
        try:
            dose = partial(
                fraction_dose, self.prepared, self.prepared.plan, _logged(visit), limits=row.limits
            )
            record, if_missed = dose(unlogged=visit.unlogged), []
            if visit.awaited:
                change = dose(unlogged=set(visit.unlogged) - set(visit.awaited)).change
                which = "it was" if len(visit.awaited) == 1 else "they were"
                if_missed = [
                    f"If {which} not given, the change is {OUTCOMES[change.level]} ({change.words})."
                ]
        except InputError as error:
            row.verdict = DeliveredVerdict.NOT_ASSESSED
            row.sentence = f"Its dose cannot be calculated: {str(error).rstrip('.')}."
            return row
        change, lead = record.change, []
        if visit.after:
            course = course_dose(basis, [*(one.record for one in before if one.record), record], row.limits)
            if course.is_make_up:
                change, lead = course.fraction, [MADE_UP]
        row.record, row.effect = record, Effect(**change.model_dump(exclude={"structures"}))
        row.field_effects = {int(one.key): one.effect for one in record.fields if one.key and one.effect}
        row.target_percent, row.worst_percent = change.mean_percent, change.worst_percent
        row.verdict, row.sentence = (
            change.level,
            " ".join([*lead, change.sentence, *record.unassessed, *if_missed]),
        )
        if record.unassessed and row.verdict == DeliveredVerdict.WITHIN:
            row.verdict = DeliveredVerdict.NOT_ASSESSED
            row.sentence = " ".join(
                [*lead, *record.unassessed, f"The rest is within tolerance ({change.words}).", *if_missed]
            )
        return row


def calculate(
    plan: Plan, state: PlanDose, visits: Sequence[Visit], progress: Progress
) -> list[DeliveredDose]:
    """A row for each visit: the stored one where nothing has changed, or else a new one, not yet saved."""
    if not (state.basis_id and visits):
        return []
    stored = {row.key: row for row in selectors.current_doses().filter(plan=plan)}
    calculator = None
    rows: list[DeliveredDose] = []
    for visit in visits:
        row = stored.get(visit.key)
        is_same = row is not None and row.basis_id == state.basis_id
        if not (row and is_same and row.effect):
            progress(len(rows) / len(visits), f"Fraction {visit.number}")
            calculator = calculator or _Calculator(plan, state)
            new = calculator.row(visit, row, rows)
            row = row if row and is_same and row.sentence == new.sentence else new  # refused again
        rows.append(row)
    return rows


def save(plan: Plan, state: PlanDose, visits: Sequence[Visit], rows: Sequence[DeliveredDose]) -> bool:
    """Make these rows the plan's current ones, and set its course. Says whether any changed. Hold the plan's lock."""
    moved = []
    for visit, row in zip(visits, rows, strict=False):
        place = visit.number, visit.fields[0].delivered_at
        if row.pk and place != (row.number, row.at):
            moved.append(row)
        row.number, row.at = place
    replaced = list(
        selectors.current_doses().filter(plan=plan).exclude(pk__in=[row.pk for row in rows if row.pk])
    )
    for old in replaced:
        # A signed policy may have made the plan a machine test since.
        is_evidence = old.is_failure and old.is_of_a_course and with_a_course([plan.pk])
        old.state = State.TAKEN_AWAY if is_evidence and not _is_answered(old, rows) else State.OUTDATED
    DeliveredDose.objects.bulk_update(replaced, ["state"])
    DeliveredDose.objects.bulk_update(moved, ["number", "at"])
    new = DeliveredDose.objects.bulk_create(row for row in rows if not row.pk)
    if has_changed := bool(new or moved or replaced):
        state.course = _course(state, rows) if rows and rows[0].is_of_a_course else None
    return has_changed


def _is_answered(old: DeliveredDose, rows: Sequence[DeliveredDose]) -> bool:
    """Whether a failure may go: because its successor fails too, or because more logs explain it.

    Another beam model, another link or a person's word does not explain it.
    """
    if any(row.is_failure and set(row.field_ids) & set(old.field_ids) for row in rows):
        return True
    if any(row.key == old.key for row in rows):
        return False
    calculated = {
        pair for row in rows if row.effect for pair in zip(row.field_ids, row.revisions, strict=True)
    }
    cut_short = set(Field.objects.filter(pk__in=old.field_ids, cut_short=True).values_list("pk", flat=True))
    pairs = zip(old.field_ids, old.revisions, strict=True)
    return all(pair in calculated or pair[0] in cut_short for pair in pairs)


def _course(state: PlanDose, rows: Sequence[DeliveredDose]) -> CourseDose | None:
    basis = Basis.objects.only("sampled").get(pk=state.basis_id or 0)
    return selectors.course_after(
        basis.sampled, list(DeliveredDose.objects.filter(pk__in=[row.pk for row in rows]))
    )


def store_volumes(fraction_id: int) -> None:
    """Calculate one fraction's 3D dose again from its logs, and keep it for the viewer and for download."""
    row = DeliveredDose.objects.select_related("plan", "basis").get(pk=fraction_id)
    if row.volumes:
        return
    if not (visit := next((one for one in visits_of(row.plan) if one.key == row.key), None)):
        raise InputError("This fraction's logs have changed. Open its new result from the plan.")
    prepared = Prepared.from_bytes(read(row.basis.prepared_id))
    change, total = fraction_volume(prepared, prepared.plan, _logged(visit), unlogged=visit.unlogged)
    doses_gy = {"planned": total.gy - change.gy, "delivered": total.gy}
    row.volumes = Volumes(total.grid, {name: store_volume(gy.clip(0)).pk for name, gy in doses_gy.items()})
    row.save(update_fields=["volumes"])
