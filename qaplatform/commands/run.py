"""Run one process of the platform, under Compose or systemd. It needs DATABASE_URL."""

import os
import sys
from argparse import ArgumentParser, Namespace
from importlib.util import find_spec

from ml_engine.errors import InputError
from qaplatform import home
from qaplatform.launcher import processes


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("process", choices=["site", "scheduler", "intake", "cpu", "ml", "dose"])
    parser.add_argument(
        "--processes", type=int, metavar="N", help="for site, intake, cpu and dose (default: by cores)"
    )
    parser.add_argument("--bind", default="127.0.0.1:8000", help="for site (default 127.0.0.1:8000)")


def run(args: Namespace) -> int:
    import django

    from qaplatform.launcher.installation import opened

    if home.is_embedded():
        raise InputError("Set DATABASE_URL. The embedded database runs with `qaplatform up`.")
    if args.process == "site" and not find_spec("gunicorn"):
        raise InputError("The site needs the package's server extra: see docs/installation.md.")
    django.setup()
    with opened():  # refuses a database of another release
        command = {
            "site": processes.production_site(args.bind, args.processes),
            "scheduler": processes.scheduler(),
            "ml": processes.ml_worker(),
            "dose": processes.dose_worker(args.processes),
        }.get(args.process) or processes.cpu_worker(args.processes, [args.process])
    os.execve(sys.executable, [sys.executable, "-P", "-m", *command], processes.child_environment())
