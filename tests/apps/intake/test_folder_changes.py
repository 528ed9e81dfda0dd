import shutil

import pytest

from apps.audit.models import Entry
from apps.core.stamps import STALE
from apps.deliveries.models import Field
from apps.intake import selectors
from apps.intake.models import Folder
from apps.machines.models import Machine
from ml_engine.simulation.log_files import save
from tests.pages import open_form
from tests.simulated import a_plan, log_of

PLAN = a_plan()


@pytest.fixture
def url(night):
    return Folder.objects.get().get_absolute_url()


def test_a_mistyped_path_is_corrected_with_a_reason(night, url, admin_client, tmp_path):
    Folder.objects.update(path=f"{tmp_path}s")
    assert night(log_of(PLAN)).outcome == "Failed"
    form = open_form(admin_client, url)
    assert "Give the reason" in form.submit(path=str(tmp_path)).text
    form.submit(path=str(tmp_path), reason="A typo")
    assert (Folder.objects.get().problem, night().counts["treatment_fields"]) == ("", 1)
    entry = Entry.objects.get(action="folder.changed")
    assert (entry.reason, entry.details["changes"]["path"]["from"]) == ("A typo", f"{tmp_path}s")


def test_a_share_that_moved_is_not_read_again(night, url, admin_client, tmp_path, tmp_path_factory):
    save(tmp_path / "left behind", {"a.docx": b"1"})
    night({"b.docx": b"2"})
    shutil.copy2(tmp_path / "b.docx", moved := tmp_path_factory.mktemp("moved"))
    open_form(admin_client, url).submit(path=str(moved), reason="A new server")
    run = night()
    assert (run.outcome, run.counts["unchanged_files"]) == ("Finished", 1)


def test_a_withdrawn_folder_stays_listed_and_its_path_is_free(url, admin_client, tmp_path):
    earlier, add = open_form(admin_client, url), open_form(admin_client, "/intake/folders/add/")
    assert "already listed" in add.submit(path=f"{tmp_path}/").text
    page = open_form(admin_client, f"{url}withdraw/").submit(reason="The linac was scrapped", follow=True)
    assert "The linac was scrapped" in page.text
    assert "has been withdrawn" in earlier.submit().text
    assert not selectors.watched().exists()
    add.submit(path=str(tmp_path))
    assert (Folder.objects.count(), selectors.watched().count()) == (2, 1)


def test_a_form_opened_earlier_does_not_undo_a_correction(url, admin_client):
    earlier = open_form(admin_client, url)
    open_form(admin_client, url).submit(path="/right", reason="A typo")
    assert STALE in earlier.submit(watched=False, reason="Service").text
    assert (Folder.objects.get().path, Folder.objects.get().watched) == ("/right", True)


def test_a_folder_that_had_no_linac_takes_its_logs_once_it_has(night, url, admin_client, machine):
    Folder.objects.update(machine=None)
    assert night(log_of(PLAN)).counts["rejected"] == 1
    open_form(admin_client, url).submit(machine=machine.pk, reason="It was forgotten")
    assert (night().counts["treatment_fields"], selectors.stuck().count()) == (1, 0)


@pytest.mark.parametrize("moves", [True, False])
def test_a_folder_that_had_the_wrong_linac_takes_its_logs_along_if_asked(
    night, url, admin_client, make_user, machine, send, moves
):
    right = Machine.objects.create(name="Linac 2", mlc="millennium120")
    night(log_of(PLAN))
    send(log_of(PLAN, day=1))
    assert open_form(admin_client, url).choices["stored_logs"] == ["leave"]
    admin_client.force_login(make_user("chief", "administrator", "physicist"))
    form = open_form(admin_client, url)
    assert "Say what becomes of these logs" in form.submit(machine=right.pk, reason="Mixed up").text
    form.submit(machine=right.pk, reason="Mixed up", stored_logs=machine.pk if moves else "leave")
    night(log_of(PLAN, day=2))
    found = [field.machine for field in Field.objects.order_by("delivered_at")]
    assert found == [right if moves else machine, machine, right]


def test_a_file_that_was_rejected_after_the_page_was_opened_is_not_dismissed_unseen(physicist_client, send):
    send({"a.trf": b"", "b.trf": b""})
    form = open_form(physicist_client, selectors.stuck().first().get_absolute_url(), "Dismiss")
    send({"c.trf": b""})
    assert STALE in form.submit(reason="Empty", alike="on").text
    assert selectors.stuck().count() == 3
