"""Fills an empty installation with five simulated years. Import it after ``django.setup()``.

One plan, log, result and dose check go through the platform itself. SQL then copies their rows with other values,
so the copies keep up with the schema. The audit chain's hashes and the copies' original files are not real.
"""

import math
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

import numpy as np
import psycopg
from django.db import connection
from django.utils import timezone

from apps.accounts.models import User
from apps.core.access import Role
from apps.dose_checks import backlog
from apps.intake.services import upload
from apps.jobs import runner
from apps.jobs.models import Job
from apps.machines.models import Machine, ServiceEvent
from apps.measurements.models import PointDose, PointVerdict
from apps.measurements.services import add
from apps.plans.models import Plan, TreatmentRecord
from apps.plans.services import import_plan
from apps.policy import services as policy
from apps.policy.rules import OFFERED
from apps.review.models import Kind
from apps.review.services import note
from apps.trends import services as trends
from ml_engine.delivery.model import RTPlan
from ml_engine.delivery.treatment_record import RecordedBeam
from ml_engine.formats.results import Result
from ml_engine.progress import Progress
from ml_engine.simulation.dose_case import simulate_case
from ml_engine.simulation.linac import Faults, deliver
from ml_engine.simulation.log_files import trajectory_files
from ml_engine.simulation.plan_file import plan_bytes
from ml_engine.simulation.plans import simulate_plan
from qaplatform import home

MACHINES, USERS, WORKING_DAYS, FRACTIONS, BEAMS = 10, 20, 1305, 25, 2
CT_SLICES = 10  # rows for each plan; a real CT has some 150, which no page lists
FIRST_ID = 1000  # of the copies
FULL_DETAIL_DAYS = 45  # older fields go without the matching signature and network input, which no page reads

SCHEDULE = f"""
CREATE UNLOGGED TABLE bench.days AS
SELECT {WORKING_DAYS} - row_number() OVER (ORDER BY day DESC) AS number, day
FROM generate_series(current_date - 1900, current_date - 1, '1 day') AS day WHERE extract(isodow FROM day) < 6;

CREATE UNLOGGED TABLE bench.courses AS
SELECT {FIRST_ID} + n AS id, 1 + n % {MACHINES} AS machine,
    'P' || lpad((n::bigint * 7919 % 1000003)::text, 7, '0') AS patient,
    (ARRAY['vmat', 'vmat', 'vmat', 'sliding_window', 'step_and_shoot', 'static', 'dynamic_wedge'])[1 + n % 7]
        AS technique,
    (ARRAY['6X', '6X', '10X', '6FFF', '6X'])[1 + floor(random() * 5)] AS energy,
    (ARRAY['Prostate', 'Breast', 'Lung', 'Head and neck', 'Brain', 'Rectum'])[1 + floor(random() * 6)] AS site,
    random() AS luck, number AS first_day, day - interval '1 day' AS at
FROM generate_series(1, {{plans}}) AS n
JOIN bench.days ON number = (n - 1)::bigint * {WORKING_DAYS + FRACTIONS} / {{plans}} - {FRACTIONS};

CREATE UNLOGGED TABLE bench.fields AS
SELECT {FIRST_ID} + row_number() OVER (ORDER BY at) AS id, * FROM (
    SELECT c.id AS plan, c.machine, c.patient, c.technique, c.energy, c.site, c.luck, b, f, d.number AS day,
        random() AS chance,
        d.day + interval '8 hours' + c.id * 37 % 541 * interval '1 minute' + b * interval '2 minutes' AS at
    FROM bench.courses c CROSS JOIN generate_series(0, {FRACTIONS - 1}) f CROSS JOIN generate_series(1, {BEAMS}) b
    JOIN bench.days d ON d.number = c.first_day + f WHERE d.number >= 0
) AS unordered;
"""
COURSES, FIELDS = "bench.courses s", "bench.fields s"
BEAM_ID = f"s.{{}} * {BEAMS} + b"
FRACTION_ID = f"s.plan * {FRACTIONS} + f"
COURSE_BEAMS = f"{COURSES}, generate_series(1, {BEAMS}) b"
FILE_NAME = (
    "s.patient || '_' || s.site || '_Field ' || s.b || '_' || to_char(s.at, 'YYYYMMDDHH24MISS') || '.bin'"
)


def _owner() -> psycopg.Connection:
    """Connect as the tables' owner, with triggers and foreign keys off."""
    options = "-c session_replication_role=replica -c synchronous_commit=off -c work_mem=256MB"
    return home.connect_as_owner(options=options, autocommit=True)


def _copy(table: str, source: str, like: str = "true", **values: object) -> None:
    """A row for each of ``source``: the table's first that is ``like`` it, with these SQL expressions put in."""
    with _owner() as owner:
        columns = [
            column.name for column in owner.execute(f"SELECT * FROM {table} LIMIT 0").description or ()
        ]
        if unknown := values.keys() - set(columns):
            raise KeyError(f"{table} has no column {unknown}")
        chosen = ", ".join(str(values.get(column, f't."{column}"')) for column in columns)
        owner.execute(
            f"WITH t AS MATERIALIZED (SELECT * FROM {table} WHERE {like} ORDER BY 1 LIMIT 1)"
            f" INSERT INTO {table} SELECT {chosen} FROM t, {source}"
        )
        if "id" in values:
            owner.execute(f"SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}")


def template_plan() -> RTPlan:
    plan = simulate_plan(1, "vmat", beams=BEAMS, machine_name="Linac 1")
    return replace(plan, beams=tuple(replace(beam, isocentre_mm=(0, 0, 0)) for beam in plan.beams))


def log_files(plan: RTPlan, number: int, at: datetime) -> dict[str, bytes]:
    field = deliver(plan.beams[number % BEAMS], np.random.default_rng(number))
    return trajectory_files(plan, [field], at.replace(tzinfo=None))


def _run_jobs() -> None:
    while job := Job.objects.filter(state=Job.State.QUEUED).order_by("id").first():
        runner.run(job.pk)


def _templates() -> None:
    users = [User.objects.create(username=f"user{n}", roles=Role.values) for n in range(USERS)]
    machines = [Machine.objects.create(name=f"Linac {n + 1}", mlc="millennium120") for n in range(MACHINES)]
    plan = template_plan()
    stored, _ = import_plan(plan_bytes(plan))
    upload(log_files(plan, 0, timezone.now() - timedelta(days=2)).items(), machines[0], None)
    _run_jobs()  # so that its rows are the first of their tables
    criteria: dict[str, Any] = {
        "dose_percent": 3,
        "distance_mm": 2,
        "cutoff_percent": 10,
        "normalisation": "global",
    }
    result = Result(pass_rate=98.5, device="EPID", measured_at=timezone.now(), **criteria)
    add(users[0], result, plan=stored)
    note(users[0], stored, Kind.COMMENT, "Looked at.")
    case = simulate_case("WITH-A-CT", machine_name="Linac 1")
    faulty = deliver(case.plan.beams[0], np.random.default_rng(0), Faults(bank_offset_mm=(1, 0)))
    at = timezone.now().replace(tzinfo=None) - timedelta(days=2)
    upload(case.files.items(), machines[0], None)
    _run_jobs()
    upload(trajectory_files(case.plan, [faulty], at).items(), machines[0], None)
    draft = policy.propose(users[0], OFFERED, follows=0)
    _run_jobs()
    draft.refresh_from_db()
    policy.sign_draft(users[0], draft, "For the benchmark", seen=policy.fingerprint(draft))
    backlog.dispatch(everything=True)
    _run_jobs()
    ServiceEvent.objects.bulk_create(
        ServiceEvent(
            machine=machine,
            kind=ServiceEvent.Kind.OUTPUT if quarter % 8 else ServiceEvent.Kind.MLC,
            day=timezone.localdate() - timedelta(days=91 * quarter + machine.pk),
            description="Planned maintenance",
            recorded_by=users[0],
        )
        for machine in machines
        for quarter in range(1, 20)
    )


def _plans() -> None:
    name = "'Family' || s.id % 5000 || '^Given' || s.id % 97"
    _copy("imaging_patient", COURSES, id="s.id", identifier="s.patient", key="lower(s.patient)", name=name)
    plan = {"label": "s.site", "uid": "'2.25.' || s.id", "key": "md5(s.id::text)", "received_at": "s.at"}
    _copy(
        "plans_plan",
        COURSES,
        id="s.id",
        patient_id="s.id",
        machine_id="s.machine",
        fractions=FRACTIONS,
        main_technique="s.technique",
        main_energy="s.energy",
        **plan,
    )
    beam = {"number": "b", "name": "'Field ' || b", "technique": "s.technique", "energy": "s.energy"}
    _copy("plans_beam", COURSE_BEAMS, id=BEAM_ID.format("id"), plan_id="s.id", **beam)
    is_open = f"s.first_day > {WORKING_DAYS - 10} OR s.luck < 0.002"
    status = f"CASE WHEN {is_open} THEN 10 * (1 + s.id % 6) ELSE 100 END"
    dates = dict.fromkeys(("due_on", "sort_on", "first_treatment_on"), "s.at::date + 1")
    shares_a_cause = f"({is_open}) AND s.id % 4 = 0"
    _copy(
        "review_review",
        COURSES,
        plan_id="s.id",
        status=status,
        since="s.at",
        urgency="s.luck",
        first_treated_at="s.at + interval '32 hours'",
        has_own_row=f"NOT ({shares_a_cause})",
        **dates,
    )
    with _owner() as owner:
        owner.execute(
            "INSERT INTO review_wait (review_id, key, status, words, next_step, page)"
            f" SELECT s.id, 'cause:' || s.machine, 50, 'No CT was sent.', 'Send it', ''"
            f" FROM {COURSES} WHERE {shares_a_cause}"
        )
    _copy("review_step", COURSES, id="s.id", plan_id="s.id", at="s.at")
    _copy(
        "measurements_measurement",
        f"{COURSE_BEAMS} WHERE b = 1 OR s.luck < 0.5",
        id=BEAM_ID.format("id"),
        plan_id="s.id",
        patient_identifier="s.patient",
        patient_key="lower(s.patient)",
        plan_name="s.site",
        key="NULL",
        device="CASE b WHEN 1 THEN 'EPID' ELSE 'Diode array' END",
        pass_rate="100 - 5 * random() * random()",
        measured_at="s.at",
        recorded_at="s.at",
    )


def _fields() -> None:
    fraction = {"number": "f + 1", "started_at": "s.at", "missing_beams": "'{}'", "is_regular": "true"}
    _copy("deliveries_fraction", f"{FIELDS} WHERE b = 1", id=FRACTION_ID, plan_id="s.plan", **fraction)
    _copy(
        "deliveries_field",
        FIELDS,
        id="s.id",
        log_id="s.id",
        machine_id="s.machine",
        delivered_at="s.at",
        name="'Field ' || b",
        plan_id="s.plan",
        fraction_id=FRACTION_ID,
        beam_id=BEAM_ID.format("plan"),
        technique="s.technique",
        energy="s.energy",
        leaf_rms_mm="0.02 + 0.05 * s.luck + 0.01 * s.chance",
        mu_error_percent="0.04 * (random() - 0.5)",
        holds="floor(3 * random())",
        mcs="0.15 + 0.5 * s.luck",
        verdict="CASE WHEN chance < 0.001 THEN 'action' WHEN chance < 0.005 THEN 'tolerance' ELSE 'clean' END",
    )


def _details() -> None:
    is_recent = f"s.day >= {WORKING_DAYS - FULL_DETAIL_DAYS}"
    _copy("deliveries_fielddetail", f"{FIELDS} WHERE {is_recent}", field_id="s.id")
    slim = {
        "signature": """t.signature || '{"path": "", "mean": null}'""",
        "model_input": "NULL",
        "limits": "'{}'",
        "summary": """t.summary || '{"complexity": {}, "plan": null}'""",
    }
    _copy("deliveries_fielddetail", f"{FIELDS} WHERE NOT {is_recent}", field_id="s.id", **slim)


def _predictions() -> None:
    rates = {f"rate_{key}": f"100 - {n} * s.luck" for n, key in enumerate(("3_3", "3_2", "2_3", "2_2"), 3)}
    table = "predictions_prediction"
    _copy(table, FIELDS, "beam_id IS NULL", id="s.id", field_id="s.id", made_at="s.at", **rates)
    beam_id = BEAM_ID.format("id")
    _copy(table, COURSE_BEAMS, "field_id IS NULL", id=f"100000000 + {beam_id}", beam_id=beam_id, **rates)


def _doses() -> None:
    """A check of every plan, and the dose of every fraction. Of old fractions, only the last keeps its record."""
    alike = {"machine_id": "s.machine", "technique": "s.technique", "energy": "s.energy", "at": "s.at"}
    figures = {"target_difference_percent": "4 * (s.luck - 0.5)", "gamma_pass_rate": "100 - 4 * s.luck"}
    _copy("dose_checks_dosecheck", COURSES, id="s.id", plan_id="s.id", **alike, **figures)
    has_check = "current_check_id IS NOT NULL"
    _copy("dose_checks_plandose", COURSES, has_check, plan_id="s.id", current_check_id="s.id")
    _copy(
        "dose_checks_delivereddose",
        f"{FIELDS} WHERE b = 1",
        "NOT in_water",
        id=FRACTION_ID,
        plan_id="s.plan",
        number="f + 1",
        field_ids="ARRAY[s.id]",
        verdict="'within'",
        is_irregular="false",
        target_percent="s.chance - 0.5",
        worst_percent="s.chance - 0.5",
        field_effects="'{}'",
        record=f"CASE WHEN s.day >= {WORKING_DAYS - FULL_DETAIL_DAYS} OR f = {FRACTIONS - 1} THEN t.record END",
        **alike,
    )
    is_faulty = f"s.machine = 1 AND s.day >= {WORKING_DAYS - 5}"  # one incident, open for a week
    _copy("incidents_sighting", f"{FIELDS} WHERE {is_faulty}", id="s.id", field_id="s.id", seen_at="s.at")


def _files() -> None:
    files = f"jsonb_build_object({FILE_NAME}, (jsonb_path_query_first(t.files, '$.*')))"
    log = {"key": "lpad(s.id::text, 64, '0')", "delivered_at": "s.at", "stored_at": "s.at"}
    _copy("deliveries_log", FIELDS, id="s.id", machine_id="s.machine", **log)
    run = {"trigger": "'nightly'", "started_at": "s.day + '26 h'", "finished_at": "s.day + '27 h'"}
    _copy("intake_run", "bench.days s WHERE number >= 0", id=f"{FIRST_ID} + number", **run)
    arrival = {
        "name": FILE_NAME,
        "files": files,
        "file_time": "s.at",
        "received_at": "s.at",
        "log_id": "s.id",
    }
    _copy(
        "intake_arrival", FIELDS, id="s.id", run_id=f"{FIRST_ID} + s.day", machine_id="s.machine", **arrival
    )


def _trail() -> None:
    """A job for each 12 fields and an audit entry for each 4, about what runs and people leave."""
    group = f"'run:' || {FIRST_ID} + s.day"
    _copy("jobs_job", f"{FIELDS} WHERE s.id % 12 = 0", id="s.id", group=group, created_at="s.at")
    _copy(
        "audit_entry",
        f"{FIELDS} WHERE s.id % 4 = 0",
        id="s.id",
        at="s.at",
        actor=f"'user' || s.plan % {USERS}",
        action="(ARRAY['record.opened', 'logs.imported', 'review.accept'])[1 + s.id % 3]",
        summary="'Opened plan ' || s.site",
        patient="s.patient",
        subject="'plans.plan:' || s.plan",
    )
    _copy("audit_link", f"{FIELDS} WHERE s.id % 4 = 0", sequence="s.id", entry_id="s.id")


def _imaging() -> None:
    """Each plan's own CT, structure set, planned dose and case of dose prediction."""
    plans = f"plans_plan s JOIN imaging_patient p ON p.id = s.patient_id WHERE s.id > {FIRST_ID}"
    frame, series, structures = (f"s.uid || '.{part}'" for part in (1, 2, 3))

    def files(modality: str, count: int, first: int, **values: str) -> None:
        number = f"s.id * {CT_SLICES + 2} + {first} + n"
        own = {"uid": f"s.uid || '.4.' || {number}", "series_uid": series, "frame_uid": frame} | values
        _copy(
            "imaging_dicomfile",
            f"generate_series(0, {count - 1}) n, {plans}",
            f"modality = '{modality}'",
            id=number,
            fingerprint=f"lpad(({number})::text, 64, '0')",
            patient_id="p.identifier",
            received_at="s.received_at",
            **own,
        )

    files("RTSTRUCT", 1, 0, uid=structures, refers_to=series, image_uids="'[]'")
    files("RTDOSE", 1, 1, refers_to="s.uid")
    files("CT", CT_SLICES, 2)
    _copy("imaging_structureset", plans, id="s.id", patient_id="p.id", file_id=f"s.id * {CT_SLICES + 2}")
    _copy("dose_setup", plans, id="s.id", case_id="s.id")
    _copy("dose_case", plans, id="s.id", structure_set_id="s.id", setup_id="s.id", created_at="s.received_at")
    _copy("dose_doseprediction", plans, id="s.id", setup_id="s.id")
    with _owner() as owner:
        owner.execute(
            f"UPDATE plans_plan s SET structure_set_id = id, planned_dose_id = id * {CT_SLICES + 2} + 1,"
            f" frame_uid = {frame}, structure_set_uid = {structures}, patient_position = 'HFS' WHERE id > {FIRST_ID}"
        )


def _records() -> None:
    """A treatment record of every fraction, and a chamber dose of one plan in four."""
    plan = Plan.objects.earliest("pk")
    beams = [
        RecordedBeam(plan.received_at, one.number, f"Field {one.number}", one.mu, 1)
        for one in plan.beams.all()
    ]
    assert plan.original
    TreatmentRecord.objects.create(key="0", uid="2.25.0", original=plan.original, beams=tuple(beams))
    given = (
        "jsonb_build_object('at', s.started_at + (b - 1) * interval '2 minutes', 'fraction_number', s.number)"
    )
    _copy(
        "plans_treatmentrecord",
        f"deliveries_fraction s WHERE s.plan_id > {FIRST_ID}",
        id="s.id",
        key="lpad(s.id::text, 64, '0')",
        patient_id="s.plan_id",
        plan_uid="'2.25.' || s.plan_id",
        beams=f"(SELECT jsonb_agg(t.beams -> (b - 1) || {given}) FROM generate_series(1, {BEAMS}) b)",
        received_at="s.started_at",
    )
    doses: dict[str, Any] = {
        "measured_gy": 2.01,
        "expected_gy": 2,
        "tolerance_percent": 2,
        "action_percent": 3,
    }
    PointDose.objects.create(
        plan=plan, device="Farmer", measured_at=plan.received_at, verdict=PointVerdict.PASSED, **doses
    )
    _copy(
        "measurements_pointdose",
        f"plans_plan s WHERE s.id > {FIRST_ID} AND s.id % 4 = 0",
        id="s.id",
        plan_id="s.id",
        measured_at="s.received_at",
    )
    connection.close()


def _earlier_incidents() -> None:
    """One for each service, seen in every field of the two days before it."""
    began, ended = "s.day - interval '2 days'", "s.day::timestamptz"
    _copy(
        "incidents_incident",
        "machines_serviceevent s",
        id=f"{FIRST_ID} + s.id",
        machine_id="s.machine_id",
        state="'lapsed'",
        **dict.fromkeys(("began_at", "opened_at"), began),
        **dict.fromkeys(("last_seen_at", "ended_at"), ended),
    )
    _copy(
        "incidents_sighting",
        "machines_serviceevent s JOIN deliveries_field f"
        f" ON f.machine_id = s.machine_id AND f.delivered_at BETWEEN {began} AND {ended}",
        id="f.id",
        incident_id=f"{FIRST_ID} + s.id",
        field_id="f.id",
        seen_at="f.delivered_at",
    )


def _trends() -> None:
    with _owner() as owner:
        owner.execute("ANALYZE")
    trends.rebuild_all()
    while trends.rebuild_next_quarter():
        pass
    connection.close()


def fill(fields: int, progress: Progress) -> None:
    progress(0, "one plan through the platform")
    _templates()
    plans = math.ceil(fields / (FRACTIONS * BEAMS) * (WORKING_DAYS + FRACTIONS) / WORKING_DAYS) + MACHINES
    with _owner() as owner, ThreadPoolExecutor(2) as pool:
        hurried = {"fsync": "off", "full_page_writes": "off", "max_wal_size": "4GB", "autovacuum": "off"}
        for name, value in hurried.items():
            owner.execute(f"ALTER SYSTEM SET {name} = '{value}'")
        owner.execute("SELECT pg_reload_conf(), setseed(0.5); CREATE SCHEMA bench")
        owner.execute(SCHEDULE.format(plans=plans))
        first = (_fields, _details, _predictions, _plans, _doses)
        from_those = (_trends, _files, _trail, _imaging, _records, _earlier_incidents)
        for number, steps in enumerate((first, from_those)):
            progress(0.1 + 0.4 * number, "copying rows")
            for done in [pool.submit(step) for step in steps]:
                done.result()
        progress(0.9, "vacuuming")
        for statement in (
            "DROP SCHEMA bench CASCADE",
            "VACUUM ANALYZE",
            "CHECKPOINT",
            "ALTER SYSTEM RESET ALL",
        ):
            owner.execute(statement)
        owner.execute("SELECT pg_reload_conf()")
