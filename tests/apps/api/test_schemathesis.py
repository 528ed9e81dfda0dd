"""Requests generated from the OpenAPI document, valid and not, sent to the application in this process."""

import os

import pytest
import schemathesis
from django.core import signals
from django.core.wsgi import get_wsgi_application
from django.db import close_old_connections
from django.utils import timezone
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from apps.intake.models import Run
from apps.machine_qa.kinds import Series
from apps.machine_qa.services import readings
from apps.machines.models import Machine
from apps.measurements.services import point_doses

CHECKS = [not_a_server_error, status_code_conformance, content_type_conformance, response_schema_conformance]
EXAMPLES = int(os.environ.get("SCHEMATHESIS_EXAMPLES", 8))


@pytest.fixture
def stored(api, result):
    return api.post("/api/results", result, content_type="application/json").json()


@pytest.fixture
def application(stored):
    for signal in (signals.request_started, signals.request_finished):
        signal.disconnect(close_old_connections)  # as Django's test client does, to stay in the transaction
    yield get_wsgi_application()
    for signal in (signals.request_started, signals.request_finished):
        signal.connect(close_old_connections)


def test_schemathesis_finds_no_server_error(application, api, plan, stored):
    output = readings.Reading(Machine.objects.first(), Series("daily_output", "6X"), timezone.now(), 100)
    ids = {
        "plans": plan.pk,
        "fields": plan.fields.first().pk,
        "runs": Run.objects.get().pk,
        "results": stored["id"],
        "point-doses": point_doses.add(None, plan, point_doses.Reading(2, 2, timezone.now(), "CC13")).pk,
        "machine-tests": readings.add(None, output)[0].pk,
    }
    headers = {"Authorization": api.defaults["HTTP_AUTHORIZATION"]}
    schema = schemathesis.openapi.from_wsgi("/api/openapi.json", application, headers=headers)
    schema.config.generation.update(with_security_parameters=False)  # or many cases would stop at the door
    statuses = set()
    for found in schema.get_all_operations():
        operation = found.ok()
        _, _, subject, *rest = operation.path.split("/")
        cases = [operation.as_strategy()]
        if operation.body or operation.query or operation.path_parameters:
            cases.append(operation.as_strategy(schemathesis.GenerationMode.NEGATIVE))

        @settings(max_examples=EXAMPLES, phases=[Phase.generate], suppress_health_check=list(HealthCheck))
        @given(st.one_of(cases))
        def check(case):
            statuses.add(case.call_and_validate(headers=headers, checks=CHECKS).status_code)

        check()
        # These take seconds to make, and tests/routes opens one of each.
        if rest == ["{id}"] and subject not in ("dose-checks", "delivered-doses", "incidents", "beam-models"):
            real = operation.Case(path_parameters={"id": ids[subject]})
            assert real.call_and_validate(headers=headers, checks=CHECKS).status_code == 200
    assert {200, 404, 422} <= statuses
    assert not statuses & {401, 403, 429}
