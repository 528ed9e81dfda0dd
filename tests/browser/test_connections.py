"""The pages of the API, the DICOM receiver and the mail."""

from playwright.sync_api import expect

from apps.alerts import services
from apps.alerts.models import Alert, Mail
from apps.receiver.daemon import Daemon
from tests.servers import free_port


def test_a_token_is_made_and_used_in_the_api_reference(page, menu, log_in, look, physicist):
    log_in(physicist)
    menu("Settings", "API tokens")
    page.get_by_role("link", name="Make a token").click()
    page.get_by_label("Name").fill("Nightly export")
    page.get_by_role("button", name="Make it").click()
    expect(page.get_by_label("Token", exact=True)).not_to_be_empty()
    look("api-token")
    page.get_by_role("link", name="API reference").click()
    page.locator("[data-path='/api/me']").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"username": "physicist"', timeout=60_000)
    page.locator("[data-path='/api/me']").click()
    page.locator("[data-path='/api/fields']").click()
    look("api-docs")
    page.goto("/api/tokens/")
    look("api-tokens")
    page.get_by_role("button", name="Revoke").click()
    page.get_by_text("Revoked").wait_for()


def test_an_administrator_sets_up_the_receiver_and_the_mail(page, menu, log_in, look, make_user, machine):
    log_in(make_user("admin", "administrator"))
    menu("Settings", "DICOM receiver")
    look("receiver-off")
    page.get_by_role("link", name="Add a sender").click()
    for label, value in {"Name": "Planning", "AE title": "TPS", "IP address": "127.0.0.1"}.items():
        page.get_by_label(label).fill(value)
    page.get_by_role("button", name="Save").click()
    page.get_by_role("link", name="Change", exact=True).click()
    page.get_by_label("Listen on").fill("127.0.0.1")
    page.get_by_label("Port").fill(str(free_port()))
    page.get_by_role("button", name="Save").click()
    page.get_by_role("button", name="Switch on").dblclick()
    page.get_by_text("Its process is not running").wait_for()
    daemon = Daemon()
    daemon.step()
    daemon.close()
    page.reload()
    expect(page.locator(".qa-badge")).to_have_text("✓ Listening")
    look("receiver")

    menu("Settings", "Mail")
    look("mail-off")
    page.get_by_role("link", name="Mail server").click()
    for label, value in {
        "Server": "127.0.0.1",
        "Port": str(free_port()),
        "Send as": "qa@clinic.example",
    }.items():
        page.get_by_label(label, exact=True).fill(value)
    look("mail-server")
    page.get_by_role("button", name="Save").click()
    page.get_by_role("button", name="Send a test mail").click()
    expect(page.get_by_role("status")).to_contain_text("Connection refused", timeout=60_000)
    Alert.objects.create(key="run:1", kind="run", text="Run 1 failed.", page="/intake/runs/1/")
    services.gather_alerts(), services.write_digest_if_due(), services.send_due()
    page.reload()
    look("mail")
    page.get_by_role("link", name=Mail.objects.get(kind="digest").subject).click()
    look("mail-digest")
