from apps.alerts.models import Alert, MailServer
from apps.jobs.selectors import is_paused
from apps.operations import services
from ml_engine.progress import silent


def test_a_restored_copy_says_that_it_is_paused_until_an_administrator_resumes_it(
    page, log_in, look, make_user, machine, settings, tmp_path
):
    settings.BACKUP_DIR = tmp_path / "backups"
    services.back_up(silent)
    MailServer.objects.create(host="relay.invalid", sender="qa@clinic.example")
    Alert.objects.create(key="run:1", kind="run", text="Run 1 (Nightly) failed.", page="/")
    services.pause()
    log_in(make_user("admin", "administrator"))
    page.get_by_text("This restored copy is paused").first.wait_for()
    look("paused-today")
    page.goto("/alerts/")
    page.get_by_text("Held until this restored copy is resumed.").wait_for()
    look("paused-mail")
    page.goto("/status/")
    page.get_by_text("That file alone does not restore").wait_for()
    look("paused-status")
    page.get_by_role("link", name="Resume").click()
    look("resume")
    page.get_by_label("This is no drill").check()
    page.get_by_role("button", name="Resume").dblclick()
    page.get_by_text("Resumed.").wait_for()
    assert not is_paused() and page.get_by_text("is paused").count() == 0
