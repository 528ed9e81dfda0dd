from apps.intake.importers.base import Candidate, FileImporter
from apps.intake.models import Arrival


class ScanImporter(FileImporter):
    kind, label, description = "scan", "Scan", "a water-tank scan"

    def takes(self, candidate: Candidate) -> bool:
        from ml_engine.formats.scans import is_scan_file

        return candidate.ends_with(".mcc", ".rfb", ".snctxt") or is_scan_file(candidate.start)

    def store(self, arrival: Arrival, data: bytes) -> tuple[str, bool]:
        from apps.scans.services import import_scan_file

        imported = import_scan_file(
            data, arrival.name.rpartition("/")[2], machine=arrival.machine, user=arrival.run.by
        )
        arrival.cause = imported.summary
        return imported.scan_set.get_absolute_url(), not imported.duplicate
