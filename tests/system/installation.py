"""An installation of real processes, driven from outside as its administrator would."""

import contextlib
import itertools
import json
import os
import signal
import subprocess
import sys
import time
from functools import cache
from pathlib import Path
from unittest import mock

import psycopg
import requests

from ml_engine.simulation.log_files import save
from qaplatform import home
from tests.servers import free_port
from tests.simulated import a_plan, log_of

ROOT = Path(__file__).parents[2]
PATIENCE_S = 240  # a first start compiles the engine, perhaps on a loaded machine
STOP_S = 30
LOGS = 3
_days = itertools.count()
_plan = cache(a_plan)


def until(condition, what):
    deadline_s = time.monotonic() + PATIENCE_S
    while time.monotonic() < deadline_s:
        with contextlib.suppress(psycopg.OperationalError, requests.ConnectionError):
            if found := condition():
                return found
        time.sleep(0.25)  # each try opens a connection, which takes time from the work awaited
    raise AssertionError(f"gave up waiting for {what}")


def get(url, **options):
    with requests.Session() as session:
        session.trust_env = False
        return session.get(url, timeout=60, **options)


class Installation:
    def __init__(self, folder, program=(sys.executable, "-m", "qaplatform"), **environment):
        self.folder, self.program, self.processes = folder, program, []
        self.data, self.faults = folder / "data", folder / "faults"
        self.faults.mkdir(parents=True)
        ours = ("QAPLATFORM_", "DATABASE_", "DJANGO_", "PYTHONPATH")
        self.environment = {
            name: value for name, value in os.environ.items() if not name.startswith(ours)
        } | {
            "QAPLATFORM_DATA_DIR": str(self.data),
            "QAPLATFORM_BACKUP_AT": "off",
            "DJANGO_SETTINGS_MODULE": "tests.system.settings",
            "PYTHONPATH": str(ROOT),
            "FAULTS": str(self.faults),
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1,localhost",
            **environment,
        }

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop()

    def spawn(self, command, environment=(), **options):
        """Its standard error goes to the test's, which pytest shows on a failure."""
        environment = self.environment | dict(environment)
        options = {"stdout": subprocess.PIPE, "cwd": self.folder} | options
        process = subprocess.Popen(command, env=environment, text=True, start_new_session=True, **options)
        self.processes.append(process)
        return process

    def start(self, *arguments, **options):
        return self.spawn([*self.program, *map(str, arguments)], **options)

    def run(self, *arguments, status=0, **environment):
        """What the command printed, on either stream."""
        process = self.start(*arguments, environment=environment, stderr=subprocess.STDOUT)
        said = process.communicate(timeout=PATIENCE_S)[0]
        assert process.returncode == status and "Traceback" not in said, said
        return said

    def stop(self):
        self.release()
        for process in self.processes:
            process.terminate()
        deadline_s = time.monotonic() + STOP_S
        for process in self.processes:
            try:
                process.wait(max(0, deadline_s - time.monotonic()))
            except subprocess.TimeoutExpired:
                os.killpg(process.pid, signal.SIGKILL)

    def up(self):
        self.url = f"http://127.0.0.1:{(port := free_port())}"
        self.supervisor = self.start("up", "--port", port)
        assert any("Ctrl-C" in line for line in self.supervisor.stdout)
        self.wait_until_served()

    def wait_until_served(self):
        def is_served():
            problems = get(f"{self.url}/healthz").json()["problems"]
            return not {"workers", "scheduler", "database"} & set(problems)

        until(is_served, "workers and scheduler")

    @contextlib.contextmanager
    def database_running(self):
        from qaplatform.launcher import postgres

        with mock.patch.dict(os.environ, self.environment, clear=True), postgres.running():
            yield

    def sql(self, query, *values, owner=True):
        with mock.patch.dict(os.environ, self.environment, clear=True):
            parameters = home.connection_parameters(owner=owner)
        with psycopg.connect(**parameters, autocommit=True) as connection:
            cursor = connection.execute(query, values or None)
            return cursor.fetchall() if cursor.description is not None else None

    def new_night(self):
        """A folder of logs that no other holds, named for a machine of its own."""
        day = next(_days)
        folder = self.folder / f"linac-{day}"
        for minute in range(LOGS):
            save(folder, log_of(_plan(), day=day, minute=minute))
        return folder

    def ingest(self, folder):
        return self.start("ingest", folder, "--machine", folder.name, "--json")

    def outcome(self, ingest, status=0):
        printed = ingest.communicate(timeout=PATIENCE_S)[0]
        assert ingest.returncode == status, printed
        return json.loads(printed)

    def stored_and_scored(self, folder):
        """How many fields, and how many predictions of them."""
        return self.sql(
            "SELECT count(DISTINCT f.id), count(p.id) FROM deliveries_field f"
            " JOIN machines_machine m ON m.id = f.machine_id"
            " LEFT JOIN predictions_prediction p ON p.field_id = f.id WHERE m.name = %s",
            folder.name,
        )[0]

    def assert_each_once(self, folder):
        until(lambda: not self.sql("SELECT FROM jobs_job WHERE state IN ('queued', 'running')"), "the jobs")
        assert self.stored_and_scored(folder) == (LOGS, LOGS)
        assert (
            self.sql("SELECT state, cause FROM intake_arrival WHERE state IN ('received', 'rejected')") == []
        )

    def hold(self, point):
        (self.faults / point).touch()

    def held(self):
        """The process that has stopped at the hold."""
        return int(until(lambda: next(self.faults.glob("held-*"), None), "the hold").name.partition("-")[2])

    def release(self):
        for flag in self.faults.iterdir():
            flag.unlink()

    def child(self, word):
        """The process of our ``up`` that has this word in its command."""
        return int(subprocess.check_output(["pgrep", "--parent", str(self.supervisor.pid), "--full", word]))
