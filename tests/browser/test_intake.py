"""An administrator looks after a folder."""

import shutil

from playwright.sync_api import expect

from apps.deliveries.models import Field
from apps.intake import folders
from apps.intake.models import Folder
from apps.jobs.services import enqueue
from apps.machines.models import Machine
from ml_engine.simulation.log_files import save
from tests.packed import zipped
from tests.simulated import a_plan, log_of


def test_a_folder_is_corrected_loses_a_share_and_is_withdrawn(
    page, menu, log_in, look, make_user, machine, run_jobs, tmp_path, monkeypatch
):
    def finish_run():
        expect(page.locator("main")).to_contain_text("Running")
        run_jobs(allow_failure=True)
        # The page reloads itself now, which would undo a click.
        expect(page.locator("main")).to_contain_text(", finished", timeout=30_000)

    def run_now():
        page.get_by_role("link", name="Today").click()
        page.get_by_role("button", name="Run now").dblclick()
        finish_run()
        page.get_by_role("link", name="Today").click()

    def open_folder():
        menu("Settings", "Folders")
        page.get_by_role("link", name=str(tmp_path)).click()

    monkeypatch.setattr(folders, "SETTLE_S", 0)
    save(tmp_path / "share", {"week.zip": zipped(log_of(a_plan()) | {"notes.docx": b"PK"})})
    save(tmp_path, {"Thumbs.db": b"?"})
    Folder.objects.create(path=f"{tmp_path}x", machine=machine)
    log_in(make_user("admin", "administrator", "physicist"))
    open_folder()
    page.get_by_label("Path").fill(str(tmp_path))
    page.get_by_role("button", name="Save").click()
    page.get_by_label("Reason").fill("A typo")
    page.get_by_role("button", name="Save").dblclick()
    expect(page.locator("tbody")).not_to_contain_text(f"{tmp_path}x")
    run_now()
    page.get_by_role("link", name="2 skipped").click()
    expect(page.locator("tbody tr")).to_have_count(2)
    look("run-skipped")
    page.get_by_role("link", name="notes.docx").click()
    look("file-in-zip")
    page.get_by_role("link", name="share/week.zip", exact=True).click()
    page.get_by_role("link", name="The files in it").click()
    expect(page.locator("tbody tr")).to_have_count(3)

    right = Machine.objects.create(name="Linac 2", mlc=machine.mlc)
    open_folder()
    page.get_by_label("Machine", exact=True).select_option("Linac 2")
    page.get_by_label("Reason").fill("The wrong linac")
    page.get_by_role("button", name="Save").click()
    expect(page.locator("main")).to_contain_text("Say what becomes of these logs")
    look("folder-wrong-linac")
    page.get_by_label("Move the 1 under Linac 1").check()
    page.get_by_role("button", name="Save").click()
    expect(page.locator("main")).to_contain_text("being moved to Linac 2")
    run_jobs()
    assert Field.objects.get().machine == right

    shutil.rmtree(tmp_path / "share")
    run_now()
    page.goto(enqueue("review.refresh_open").get_absolute_url())
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("main")).to_contain_text("This work is still to be done")
    look("job-given-up")
    page.get_by_role("link", name="Today").click()
    for words in ("a subfolder has lost all its files", "This work was given up"):
        expect(page.locator("#completeness")).to_contain_text(words)
    look("today-share-gone")
    open_folder()
    look("folder")
    page.get_by_role("link", name="See what is missing").click()
    page.get_by_label("Reason").fill("Archived")
    look("folder-missing")
    page.get_by_role("button", name="taken away on purpose").click()
    finish_run()
    open_folder()
    page.get_by_role("link", name="Withdraw it").click()
    page.get_by_label("Reason").fill("The linac was replaced")
    page.get_by_role("button", name="Withdraw").dblclick()
    expect(page.locator("main")).to_contain_text("The linac was replaced")
    look("folder-withdrawn")
