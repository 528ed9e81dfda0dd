"""A run that lacks the real files must not pass for one that read them."""

import pytest

from tests.conftest import real_data_folder


@pytest.mark.parametrize(
    ("ci", "folder", "outcome"),
    [("", "", pytest.skip), ("true", "", pytest.fail), ("", "no such folder", pytest.fail)],
)
def test_missing_real_files_are_skipped_only_outside_ci(ci, folder, outcome):
    with pytest.raises(
        (pytest.skip.Exception, pytest.fail.Exception), match="QAPLATFORM_REAL_DATA"
    ) as raised:
        real_data_folder({"CI": ci, "QAPLATFORM_REAL_DATA": folder})
    assert raised.type is outcome.Exception
