"""Run the database, workers, scheduler and site until interrupted."""

import socket
import sys
import time
from argparse import ArgumentParser, Namespace
from typing import TYPE_CHECKING

from ml_engine.errors import InputError
from qaplatform import home
from qaplatform.console import progress_printer

if TYPE_CHECKING:
    from qaplatform.launcher.processes import Supervisor

SITE_START_S = 120


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--demo", action="store_true", help="a simulated clinic, in a database of its own")
    parser.add_argument("--port", type=int, default=8000, help="on 127.0.0.1 (default 8000)")


def _refuse_unusable(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except (OSError, OverflowError) as error:
        raise InputError(f"Port {port} cannot be used ({error}). Choose another with --port.") from error


def _wait_for_site(port: int) -> None:
    deadline_s = time.monotonic() + SITE_START_S
    while time.monotonic() < deadline_s:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.1)
    raise InputError("The site did not start. The messages above say why.")


def _database_answers() -> bool:
    from django.db import Error, connection

    try:
        with connection.cursor() as cursor:
            cursor.execute("SELECT")
    except Error:
        connection.close()
        return False
    return True


def _fill_demo(supervisor: "Supervisor", password: str) -> None:
    from apps.demo.clinic import SECOND_PHYSICIST, Demo
    from apps.jobs.waiting import Workers

    progress = progress_printer(every_s=3)
    workers = Workers(lambda _: supervisor.revive())
    Demo(lambda group: workers.wait(group, progress), progress).populate(password)
    print(f"For a second signature, log in as {SECOND_PHYSICIST} with the same password.", file=sys.stderr)


def run(args: Namespace) -> int:
    import signal

    import django
    from django.core.management import call_command

    from qaplatform.launcher import postgres, processes
    from qaplatform.launcher.installation import opened

    _refuse_unusable(args.port)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs ignore it at first
    if args.demo:
        home.enter_demo()
    django.setup()
    from apps.accounts.services import first_login

    try:
        with opened(), processes.Supervisor() as supervisor:
            supervisor.start("CPU worker", processes.cpu_worker())
            supervisor.start("ML worker", processes.ml_worker())
            supervisor.start("dose worker", processes.dose_worker())
            supervisor.start("site", processes.site(args.port))
            call_command("check", stdout=sys.stderr)
            login = first_login()
            if args.demo and login:
                _fill_demo(supervisor, login.password)
            supervisor.start("scheduler", processes.scheduler())
            _wait_for_site(args.port)
            if not args.demo:
                supervisor.start("DICOM receiver", ["django", "receive_dicom"])  # idle until switched on
            print(f"\nAddress:  http://127.0.0.1:{args.port}/")
            if login:
                print(f"User:     {login.username}\nPassword: {login.password}")
            print(f"Data:     {home.data_dir()}\nPress Ctrl-C to stop.", flush=True)
            while True:
                time.sleep(2)
                supervisor.revive()
                postgres.revive(is_answering=home.is_embedded() and _database_answers())
    except KeyboardInterrupt:
        print("Stopped.", file=sys.stderr)
    return 0
