"""The kinds of file that intake takes. A file goes to the first importer that says it takes it."""

from apps.intake.importers.base import Importer
from apps.intake.importers.dicom import DicomImporter
from apps.intake.importers.logs import LogImporter
from apps.intake.importers.performance_checks import PerformanceCheckImporter
from apps.intake.importers.scans import ScanImporter

# Those that go by a file's name come first, so that it need not be opened.
IMPORTERS: list[Importer] = [
    LogImporter(),
    DicomImporter(),
    PerformanceCheckImporter(),
    ScanImporter(),
]
