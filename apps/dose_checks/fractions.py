"""Calculates and stores what each fraction's logs did to the dose."""

from collections.abc import Sequence
from functools import cache

from ml_engine.dose_check.delivered import LoggedField, fraction_dose, fraction_volume
from ml_engine.dose_check.prepared import Prepared

from apps.deliveries import analysis
from apps.deliveries.models import Field
from apps.dose_checks import selectors
from apps.dose_checks.checking import rt_plan_of
from apps.dose_checks.models import Basis, DeliveredDose, DeliveredVerdict, PlanDose, Volumes
from apps.dose_checks.visits import Visit, has_a_course, has_finding, visits_of
from apps.files.services import read
from apps.imaging.volumes import store_volume
from apps.machines.limits import LimitBook
from apps.plans.models import Plan
from ml_engine.dose_check.results import CourseDose, Effect, FractionDose
from ml_engine.errors import InputError
from ml_engine.progress import Progress

State = DeliveredDose.State


def _logged(visit: Visit) -> list[LoggedField]:
    reread = cache(analysis.reread)  # one log can hold several of its fields
    return [
        LoggedField(
            key=str(field.pk),
            beam=field.beam_number,
            field=reread(field.log).fields[field.index],
            alone=has_finding(field),
        )
        for field in visit.fields
    ]


def calculate(
    plan: Plan, state: PlanDose, visits: Sequence[Visit], progress: Progress
) -> list[DeliveredDose]:
    """A row for each visit: the stored one where nothing has changed, or else a new one, not yet saved."""
    if not (state.basis_id and visits):
        return []
    stored = {row.key: row for row in selectors.current_doses().filter(plan=plan)}
    prepared, rows = None, []
    for visit in visits:
        earlier = stored.get(visit.key)
        is_same = earlier and earlier.basis_id == state.basis_id
        if earlier and is_same and earlier.effect:
            rows.append(earlier)
            continue
        progress(len(rows) / len(visits), f"Fraction {visit.number}")
        if not prepared:
            prepared_id = Basis.objects.values_list("prepared", flat=True).get(pk=state.basis_id)
            prepared, rt_plan = Prepared.from_bytes(read(prepared_id)), rt_plan_of(plan)
            book, is_of_a_course = LimitBook(), has_a_course(plan)
            techniques = set(plan.beams.values_list("technique", flat=True))
        machine_id = visit.fields[0].machine_id
        row = DeliveredDose(
            plan=plan,
            machine_id=machine_id,
            technique=plan.main_technique,
            energy=plan.main_energy,
            basis_id=state.basis_id,
            key=visit.key,
            field_ids=[field.pk for field in visit.fields],
            revisions=[field.revision for field in visit.fields],
            is_of_a_course=is_of_a_course,
            is_irregular=visit.is_irregular,
            is_from_before=all(field.pk <= state.newest_earlier_field for field in visit.fields),
            is_commissioned=prepared.basis.is_commissioned,
            in_water=prepared.basis.in_water,
            # The same logs keep the limits that they were first judged by.
            limits=earlier.limits if earlier else book.dose(machine_id, techniques).of_delivery,
        )
        try:
            _fill(
                row,
                fraction_dose(prepared, rt_plan, _logged(visit), unlogged=visit.unlogged, limits=row.limits),
            )
        except InputError as error:
            row.verdict, row.sentence = (
                DeliveredVerdict.NOT_ASSESSED,
                f"Its dose cannot be calculated: {error}",
            )
            row.sentence = row.sentence.rstrip(".") + "."
        rows.append(earlier if earlier and is_same and earlier.sentence == row.sentence else row)
    return rows


def _fill(row: DeliveredDose, record: FractionDose) -> None:
    row.record, row.effect = record, Effect(**record.change.model_dump(exclude={"structures"}))
    row.field_effects = {int(one.key): one.effect for one in record.fields if one.key and one.effect}
    row.target_percent, row.worst_percent = row.effect.mean_percent, row.effect.worst_percent
    row.verdict, row.sentence = row.effect.level, " ".join([row.effect.sentence, *record.unassessed])
    if record.unassessed and row.verdict == DeliveredVerdict.WITHIN:
        row.verdict = DeliveredVerdict.NOT_ASSESSED
        row.sentence = " ".join([*record.unassessed, f"The rest is within tolerance ({row.effect.words})."])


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
        old.state = State.TAKEN_AWAY if old.is_failure and not _is_answered(old, rows) else State.OUTDATED
    DeliveredDose.objects.bulk_update(replaced, ["state"])
    DeliveredDose.objects.bulk_update(moved, ["number", "at"])
    new = DeliveredDose.objects.bulk_create(row for row in rows if not row.pk)
    if has_changed := bool(new or moved or replaced):
        state.course = _course(state, rows) if rows and has_a_course(plan) else None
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
    change, total = fraction_volume(prepared, rt_plan_of(row.plan), _logged(visit), unlogged=visit.unlogged)
    doses_gy = {"planned": total.gy - change.gy, "delivered": total.gy}
    row.volumes = Volumes(total.grid, {name: store_volume(gy.clip(0)).pk for name, gy in doses_gy.items()})
    row.save(update_fields=["volumes"])
