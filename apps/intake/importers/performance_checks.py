from pathlib import PurePosixPath

from apps.intake.importers.base import Candidate, FileImporter
from apps.intake.models import Arrival
from apps.machine_qa.services import performance_checks


class PerformanceCheckImporter(FileImporter):
    kind, label, description = "mpc", "Machine Performance Check", "a Machine Performance Check"

    def takes(self, candidate: Candidate) -> bool:
        from ml_engine.machine_tests.performance_check import is_performance_check

        # By its name too, so that an empty or damaged one is rejected and not skipped.
        path = PurePosixPath(candidate.names[0].lower())
        is_named = path.name == "results.csv" and path.parent.name.startswith("nds-wks-sn")
        return is_named or (candidate.ends_with(".csv") and is_performance_check(candidate.start))

    def store(self, arrival: Arrival, data: bytes) -> tuple[str, bool]:
        # The check's own folder may be the one that is watched.
        folder_name = PurePosixPath(arrival.folder.path if arrival.folder else "", arrival.name).parent.name
        result, is_new = performance_checks.receive(
            data, folder_name.removesuffix(".zip"), arrival.machine, arrival.run.by
        )
        return result.get_absolute_url(), is_new
