"""Check the audit chain, and name its first broken link."""

import json
import re
from argparse import ArgumentParser
from dataclasses import asdict
from typing import Any

from django.core.management.base import BaseCommand

from apps.audit import chain
from ml_engine.errors import InputError
from qaplatform import home


class Command(BaseCommand):
    help = __doc__

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--head", default="", help="an earlier head, as a report prints it")
        parser.add_argument("--json", action="store_true")

    def handle(self, *args: Any, **options: Any) -> None:
        if options["head"] and not re.fullmatch(r"[1-9]\d*:[0-9a-f]{64}", options["head"]):
            raise InputError("A head is a link's number, a colon and its 64-digit hash.")
        trail = chain.verify(options["head"] or home.kept_audit_head())
        if options["json"]:
            self.stdout.write(json.dumps({**asdict(trail), "problem": trail.problem or None}))
        if trail.problem:
            raise InputError(f"The audit trail is broken: {trail.problem}.")
        if not options["json"]:
            self.stdout.write(f"The audit trail is intact: {trail.links:,} links. Head: {trail.head}")
