import io

import pydicom
import pytest

from ml_engine.formats.case_sources import read_dicom_case
from ml_engine.simulation.case_files import CaseExport
from ml_engine.simulation.phantoms import small_phantom


@pytest.fixture(scope="session")
def phantom():
    return small_phantom()


@pytest.fixture(scope="session")
def exported(phantom):
    return CaseExport(phantom).files()


@pytest.fixture
def files(exported):
    return dict(exported)


@pytest.fixture(scope="session")
def read():
    return lambda files, **options: read_dicom_case({n: (lambda d=d: d) for n, d in files.items()}, **options)


@pytest.fixture(scope="session")
def edited():
    """A file after ``change(dataset)``, with the given elements set."""

    def edit(data, change=lambda dataset: None, **elements):
        dataset = pydicom.dcmread(io.BytesIO(data))
        change(dataset)
        for keyword, value in elements.items():
            setattr(dataset, keyword, value)
        dataset.save_as(stream := io.BytesIO())
        return stream.getvalue()

    return edit
