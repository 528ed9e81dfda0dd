import os
import shutil
from contextlib import ExitStack
from pathlib import Path

import pytest
from hypothesis import settings

from tests.support import PASSWORD, owner_connection

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

# These go first, so that no core is left with a long one at the end.
SLOWEST = ("tests/browser/test_demo.py", "tests/system/", "tests/engine/voltron/")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    if "PYTEST_XDIST_WORKER" in os.environ:  # a worker takes whole files, so each file keeps its own order
        items.sort(key=lambda item: [*map(item.nodeid.startswith, SLOWEST), True].index(True))


def real_data_folder(environment):
    if not (folder := environment.get("QAPLATFORM_REAL_DATA")):
        (pytest.fail if environment.get("CI") else pytest.skip)("QAPLATFORM_REAL_DATA is not set")
    if not Path(folder).is_dir():
        pytest.fail(f"QAPLATFORM_REAL_DATA is {folder}, which is not a folder")
    return Path(folder)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public files that cannot be committed. In CI, a test that lacks it fails."""
    return real_data_folder(os.environ)


@pytest.fixture(scope="session")
def django_db_setup(django_db_blocker):
    """The embedded server as users get it, so tests run under the application's restricted role."""
    from django.db import connection

    from apps.registry.services import register_shipped
    from qaplatform import home
    from qaplatform.launcher.installation import opened

    def flush(operations, statements):
        # Only a superuser who switches triggers off can empty the append-only tables.
        if statements:
            with owner_connection() as owner:
                tables = connection.introspection.django_table_names(only_existing=True)
                owner.execute("; ".join(f'DELETE FROM "{table}"' for table in tables))
            (home.data_dir() / "audit-head").unlink(missing_ok=True)
            register_shipped()

    with pytest.MonkeyPatch.context() as patch, ExitStack() as stack:
        patch.setattr(type(connection.ops), "execute_sql_flush", flush)
        stack.callback(shutil.rmtree, home.data_dir(), ignore_errors=True)
        with django_db_blocker.unblock():
            stack.enter_context(opened())
        yield
        with django_db_blocker.unblock():
            stack.close()


@pytest.fixture
def make_user(db):
    from apps.accounts.models import User

    def make(username, *roles):
        user = User(username=username, roles=list(roles), email=f"{username}@clinic.example")
        user.set_password(PASSWORD)
        user.save()
        return user

    return make


@pytest.fixture
def physicist(make_user):
    return make_user("physicist", "physicist")


@pytest.fixture
def physicist_client(client, physicist):
    client.force_login(physicist)
    return client


@pytest.fixture
def machine(db):
    from apps.machines.models import Machine

    return Machine.objects.create(name="Linac 1", mlc="millennium120")


@pytest.fixture
def run_jobs(db):
    """Runs queued jobs in this process until none is left. A job that fails fails the test, unless allowed.

    Dose takes seconds, so it is left to the tests that ask for ``run_dose_jobs``.
    """
    from apps.jobs import runner
    from apps.jobs.models import Job

    def run(allow_failure=False, queues=("intake", "cpu", "ml")):
        while job := Job.objects.filter(state="queued", queue__in=queues).order_by("id").first():
            runner.run(job.pk)
            job.refresh_from_db()
            assert allow_failure or job.state != "failed", job.error

    return run


@pytest.fixture
def run_dose_jobs(run_jobs):
    """Calculates all dose that is due, as the scheduler and the dose worker would."""
    from apps.dose_checks import backlog
    from apps.jobs.models import Queue

    def run(allow_failure=False):
        run_jobs(allow_failure)
        backlog.dispatch()
        run_jobs(allow_failure, Queue.values)

    return run


@pytest.fixture
def send(machine, run_jobs):
    """Uploads files, given as dicts by name, and runs all that follows."""
    from apps.intake.services import upload

    def send(*files):
        run = upload([item for some in files for item in some.items()], machine, None)
        run_jobs()
        run.refresh_from_db()
        return run

    return send


@pytest.fixture(autouse=True)
def no_leftover_checkpoints():
    """They are filed by row id, so one test's would outlive its rolled-back rows and meet another's."""
    from qaplatform import home

    work = home.data_dir() / "work"
    yield
    shutil.rmtree(work, ignore_errors=True)
