"""Directory login against an OpenLDAP server of the tests' own, on loopback."""

import os
import shutil
import socket
import subprocess
from datetime import timedelta
from itertools import count

import pytest
import trustme
from django.contrib.auth import get_user
from django.core.management import call_command
from django.db.models import F

from apps.accounts.directory.apps import check_settings
from apps.accounts.directory.models import Link
from apps.accounts.models import User
from apps.api.services import create_token
from apps.audit.models import Entry, Signature
from apps.plans.models import Plan
from tests.servers import free_port, serving
from tests.simulated import a_plan, plan_file
from tests.support import PASSWORD

SLAPD = shutil.which("slapd", path=f"{os.defpath}:/usr/sbin")
pytestmark = [
    pytest.mark.django_db,
    pytest.mark.skipif(not (SLAPD or os.environ.get("CI")), reason="OpenLDAP is not installed"),
]
BASE = "dc=clinic,dc=example"
ROOT = f"cn=root,{BASE}"
SECRET = "pässword in the directory"
CONFIG = """
include /etc/ldap/schema/core.schema
include /etc/ldap/schema/cosine.schema
include /etc/ldap/schema/inetorgperson.schema
modulepath /usr/lib/ldap
moduleload back_mdb
TLSCertificateFile {folder}/server.pem
TLSCertificateKeyFile {folder}/server.pem
allow bind_anon_dn
database mdb
dbnosync
suffix "{base}"
rootdn "{root}"
rootpw root
directory {folder}
access to attrs=userPassword by anonymous auth by * none
access to * by users read by * none
"""


class Directory:
    def __init__(self, folder):
        self.folder, self.port, self.tls_port, self.numbers = folder, free_port(), free_port(), count()

    def change(self, ldif):
        command = ["ldapmodify", "-a", "-x", "-H", f"ldap://127.0.0.1:{self.port}", "-D", ROOT, "-w", "root"]
        subprocess.run(command, input=ldif.encode(), check=True, capture_output=True)

    def membership(self, action, name, group):
        self.change(f"dn: cn={group},{BASE}\nchangetype: modify\n{action}: member\nmember: uid={name},{BASE}")

    def add(self, *groups, name=None):
        name = name or f"person{next(self.numbers)}"
        self.change(
            f"dn: uid={name},{BASE}\nobjectClass: inetOrgPerson\ncn: Test Persön\nsn: Test\n"
            f"mail: {name}@clinic.example\nuserPassword: {SECRET}"
        )
        for group in groups:
            self.membership("add", name, group)
        return name


@pytest.fixture(scope="module")
def slapd(tmp_path_factory):
    # A hospital hands out its issuing authority, which is not a root.
    folder, authority = tmp_path_factory.mktemp("slapd"), trustme.CA().create_child_ca()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "server.pem")
    (folder / "slapd.conf").write_text(CONFIG.format(folder=folder, base=BASE, root=ROOT))
    directory = Directory(folder)
    urls = f"ldap://127.0.0.1:{directory.port} ldaps://127.0.0.1:{directory.tls_port}"
    with serving([SLAPD, "-d", "0", "-f", folder / "slapd.conf", "-h", urls], directory.port):
        directory.change(f"dn: {BASE}\nobjectClass: dcObject\nobjectClass: organization\no: Clinic")
        for group in ("physics", "it", "nurses"):
            directory.change(f"dn: cn={group},{BASE}\nobjectClass: groupOfNames\nmember: {ROOT}")
        directory.add(name="reader")
        yield directory


@pytest.fixture
def configure(slapd, settings):
    def configure(**changes):
        values = {
            "URL": f"ldap://127.0.0.1:{slapd.port}",
            "CA_FILE": str(slapd.folder / "ca.pem"),
            "BASE": BASE,
            "BIND_DN": f"uid=reader,{BASE}",
            "BIND_PASSWORD": SECRET,
            "PHYSICIST_GROUPS": f"cn=physics,{BASE}",
            "ADMINISTRATOR_GROUPS": f"cn=it,{BASE}",
            "VIEWER_GROUPS": f"cn=it,{BASE}; cn=nurses,{BASE}",
        }
        settings.LDAP = {
            f"QAPLATFORM_LDAP_{name}": value for name, value in (values | changes).items() if value
        }

    return configure


@pytest.fixture
def directory(slapd, configure):
    configure()
    return slapd


def log_in(client, name, password=SECRET):
    client.logout()
    client.page = client.post("/accounts/login/", {"username": name, "password": password})
    return get_user(client).is_authenticated


def later():
    Link.objects.update(checked_at=F("checked_at") - timedelta(minutes=11))


@pytest.mark.parametrize("from_the_start", [False, True])
def test_groups_give_roles(directory, configure, client, from_the_start):
    if from_the_start:
        configure(URL=f"ldaps://127.0.0.1:{directory.tls_port}")
    name = directory.add("physics", "nurses")
    assert log_in(client, name.upper())
    user = User.objects.get()
    assert (user.username, user.full_name, user.email) == (name, "Test Persön", f"{name}@clinic.example")
    assert (user.roles, user.has_usable_password()) == (["viewer", "physicist"], False)
    assert [client.get(page).status_code for page in ("/intake/upload/", "/accounts/people/")] == [200, 403]


def test_nobody_else_gets_in(directory, client):
    name = directory.add("physics")
    attempts = [(name, "wrong"), (name, ""), ("*", SECRET), (f"{name[:-1]}*", SECRET), ("nobody", SECRET)]
    assert not any(log_in(client, *attempt) for attempt in [*attempts, (directory.add(), SECRET)])
    assert not User.objects.exists()


def test_an_empty_password_is_refused_though_the_server_would_take_it(directory):
    from apps.accounts.directory.services import log_in

    assert log_in(directory.add("physics"), "") is None


def test_wrong_passwords_lock_out(directory, client):
    name = directory.add("physics")
    for _ in range(5):
        log_in(client, name, "wrong")
    assert not log_in(client, name)
    assert client.page.status_code == 429


def test_a_local_account_is_never_taken_over(directory, client, make_user):
    user = make_user(directory.add("it"), "physicist")
    assert not log_in(client, user.username)
    assert log_in(client, user.username, PASSWORD)
    User.objects.update(password="!")  # not even once it has lost its password
    assert not log_in(client, user.username)
    assert User.objects.get().roles == ["physicist"]


def test_a_name_that_is_given_out_again_does_not_inherit_the_account(directory, client):
    name = directory.add("physics")
    assert log_in(client, name)
    directory.change(f"dn: uid={name},{BASE}\nchangetype: delete")
    directory.add(name=name)
    later()
    assert not get_user(client).is_authenticated
    assert not log_in(client, name)


def test_an_administrator_can_switch_a_directory_account_off(directory, client):
    name = directory.add("physics")
    assert log_in(client, name)
    User.objects.update(is_active=False)
    assert not get_user(client).is_authenticated
    assert not log_in(client, name)


def test_a_session_follows_the_groups(directory, client):
    name = directory.add("physics", "nurses")
    log_in(client, name)
    directory.membership("delete", name, "physics")
    later()
    assert client.get("/intake/upload/").status_code == 403
    assert Entry.objects.first().details["changes"]["roles"]["to"] == ["viewer"]


def test_a_token_ends_with_the_directory_or_its_owners_entry(directory, configure, client, settings):
    name = directory.add("physics")
    log_in(client, name)
    headers = {"Authorization": f"Bearer {create_token(User.objects.get(), 'A script')}"}
    client.logout()
    settings.LDAP = {}
    assert client.get("/api/plans", headers=headers).status_code == 403
    configure()
    assert client.get("/api/plans", headers=headers).status_code == 200
    directory.change(f"dn: uid={name},{BASE}\nchangetype: delete")
    later()
    assert client.get("/api/plans", headers=headers).status_code == 403


def test_a_signature_asks_the_directory_for_password_and_role(directory, client, send):
    def sign(password):
        evidence = client.get(page).context["form"]["evidence"].initial
        form = {"kind": "replan", "reason": "Too modulated.", "evidence": evidence, "password": password}
        client.post(f"{page}decide/", form)
        return Signature.objects.count()

    send(plan_file(a_plan()))
    page, name = Plan.objects.get().get_absolute_url(), directory.add("physics", "nurses")
    log_in(client, name)
    assert sign("wrong") == 0
    directory.membership("delete", name, "physics")
    assert sign(SECRET) == 0
    directory.membership("add", name, "physics")
    log_in(client, name)
    assert sign(SECRET) == 1
    assert Signature.objects.get().name == f"Test Persön ({name})"


@pytest.mark.parametrize("url", ["ldap://127.0.0.1:{0.port}", "ldaps://127.0.0.1:{0.tls_port}"])
@pytest.mark.parametrize("fault", ["authority", "host name"])
def test_certificates_are_verified(directory, configure, client, caplog, url, fault):
    url = url.format(directory)
    configure(
        **{"URL": url, "CA_FILE": ""}
        if fault == "authority"
        else {"URL": url.replace("127.0.0.1", "localhost")}
    )
    assert not log_in(client, directory.add("physics"))
    assert "certificate verify failed" in caplog.text


def test_an_outage_says_so_locks_nobody_out_and_spares_local_accounts(
    directory, configure, client, physicist
):
    name = directory.add("physics")
    log_in(client, name)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        configure(URL=f"ldap://127.0.0.1:{closed.getsockname()[1]}")
        later()
        assert get_user(client).is_authenticated
        for _ in range(6):
            assert not log_in(client, name)
        assert "The directory cannot be reached" in client.page.text
        assert log_in(client, physicist.username, PASSWORD)
    configure()
    assert log_in(client, name)


@pytest.mark.parametrize(
    "wrong",
    [
        {"URL": ""},
        {"URL": "ldap://host:x"},
        {"BASE": ""},
        {"BIND_PASSWORD": ""},
        {"PHYSICISTS": "x"},
        {"GROUP_FILTER": "(cn=*)"},
    ],
)
def test_bad_settings_fail_at_start_up(configure, wrong):
    configure(**wrong)
    assert f"QAPLATFORM_LDAP_{next(iter(wrong))}" in check_settings()[0].msg


def test_check_directory_shows_the_roles(directory, configure, capsys, tmp_path):
    (tmp_path / "password").write_text(f"{SECRET}\n")
    configure(BIND_PASSWORD="", BIND_PASSWORD_FILE=str(tmp_path / "password"))
    call_command("check_directory", directory.add("it"))
    assert "Roles: viewer, administrator" in capsys.readouterr().out


def test_a_check_with_the_clock_a_year_ahead_does_not_keep_a_leaver_in(directory, client):
    name = directory.add("physics")
    assert log_in(client, name)
    Link.objects.update(checked_at=F("checked_at") + timedelta(days=365))
    directory.membership("delete", name, "physics")
    assert client.get("/intake/upload/").status_code in (302, 403)
