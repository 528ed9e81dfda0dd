"""The Compose file's own commands and configuration, as plain processes: no Docker engine is needed.

Debian's PostgreSQL, Redis and Caddy stand in for the images. Each service has its own data folder, as on
separate hosts, and the originals are in an S3 server.
"""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import boto3
import psycopg
import pytest
import yaml
from moto.server import ThreadedMotoServer

from qaplatform.launcher import binaries
from tests.servers import free_port
from tests.system.installation import LOGS, ROOT, Installation, get, until

COMPOSE = yaml.safe_load((ROOT / "docker/compose.yaml").read_text())
SERVICES = COMPOSE["services"]
LONG_RUNNING = ["site", "scheduler", "intake-worker", "cpu-worker", "dose-worker", "ml-worker", "dicom"]


def test_every_service_is_confined_and_watched():
    for name, service in SERVICES.items():
        assert service["cap_drop"] == ["ALL"], name
        assert service["image"] == "qaplatform" or service["user"] not in ("root", "0"), name
        assert name == "upgrade" or service["healthcheck"]["test"], name
    assert "\nUSER 10001\n" in (ROOT / "docker/Dockerfile").read_text()


def test_each_service_gets_only_what_it_needs():
    def having(key, word):
        return {name for name, service in SERVICES.items() if word in str(service.get(key, ""))}

    assert having("secrets", "owner") == {"upgrade", "postgres"}
    assert having("volumes", ":/logs:ro") == having("volumes", "LOG_FOLDER") == {"intake-worker"}
    assert having("ports", ":") == {"proxy", "dicom"}
    assert having("deploy", "nvidia") == having("profiles", "gpu") == {"gpu-worker"}


class Stack(Installation):
    def __init__(self, folder, s3_port):
        self.ports = {name: free_port() for name in ("postgres", "valkey", "site", "proxy", "proxy check")}
        self.docker, self.running = folder / "docker", {}
        shutil.copytree(ROOT / "docker", self.docker, ignore=shutil.ignore_patterns("secrets", ".env"))
        subprocess.run([self.docker / "setup", "localhost", folder], check=True)
        self.secrets = self.docker / "secrets"
        for path in [*self.secrets.glob("*_url"), self.docker / "Caddyfile", self.docker / "roles.sql"]:
            path.write_text(self.local(path.read_text()))
        super().__init__(
            folder,
            **self.environment_of("cpu-worker"),
            QAPLATFORM_SECRET_KEY="the same on every host",
            QAPLATFORM_FILES="s3://originals/qa",
            QAPLATFORM_S3_ENDPOINT=f"http://127.0.0.1:{s3_port}",
            QAPLATFORM_S3_ACCESS_KEY="test",
            QAPLATFORM_S3_SECRET_KEY="test",
        )

    def local(self, text):
        places = {
            "/run/secrets": str(self.secrets),
            "/etc/caddy": str(self.docker),
            "/tmp/caddy": str(self.docker / "caddy"),
            "postgres:5432": f"127.0.0.1:{self.ports['postgres']}",
            "valkey:6379": f"127.0.0.1:{self.ports['valkey']}",
            "https://:8443 {": f"https://:{self.ports['proxy']} {{\n\tbind 127.0.0.1",
            "127.0.0.1:8081": f"127.0.0.1:{self.ports['proxy check']}",
            **dict.fromkeys(
                ["site:8000", "0.0.0.0:8000", "127.0.0.1:8000"], f"127.0.0.1:{self.ports['site']}"
            ),
        }
        for there, here in places.items():
            text = text.replace(there, here)
        return text

    def environment_of(self, name):
        given = {key: self.local(value) for key, value in SERVICES[name]["environment"].items()}
        own = {"QAPLATFORM_DATA_DIR": name, "QAPLATFORM_PULSE_FILE": f"{name}.pulse"}
        return given | {key: str(self.docker / value) for key, value in own.items()}

    def launch(self, name):
        command, options = [self.local(word) for word in SERVICES[name]["command"]], {}
        if name == "postgres":
            command[0] = self.programs / "postgres"
            command += ["-D", self.cluster, "-p", str(self.ports[name]), "-h", "127.0.0.1", "-k", ""]
            options = self.as_postgres
        elif name == "valkey":
            command[0] = shutil.which("valkey-server") or "redis-server"
            command += ["--port", str(self.ports[name]), "--bind", "127.0.0.1"]
        else:
            command = command if name == "proxy" else [*self.program, *command]
            options = {"environment": self.environment_of(name)}
        self.running[name] = self.spawn(command, **options)
        return self.running[name]

    def start_postgres(self, cluster):
        self.programs, self.cluster = binaries.newest(binaries.OLDEST_MAJOR), cluster
        self.as_postgres = {"user": "postgres", "cwd": "/"} if os.geteuid() == 0 else {}
        if self.as_postgres:
            shutil.chown(cluster, "postgres")
        arguments = SERVICES["postgres"]["environment"]["POSTGRES_INITDB_ARGS"].split()
        initdb = [self.programs / "initdb", cluster, "--username=postgres", "--no-sync", *arguments]
        subprocess.run(initdb, check=True, capture_output=True, **self.as_postgres)
        (cluster / "pg_hba.conf").write_text("host all postgres all trust\nhost all all all scram-sha-256\n")
        self.launch("postgres")
        self.superuser = f"postgresql://postgres@127.0.0.1:{self.ports['postgres']}/postgres"
        until(lambda: psycopg.connect(self.superuser), "PostgreSQL").close()
        psql = [self.programs / "psql", "--set=ON_ERROR_STOP=1", f"--file={self.docker}/roles.sql"]
        subprocess.run([*psql, self.superuser], check=True)

    def kill(self, name):
        os.killpg(self.running[name].pid, signal.SIGKILL)
        self.running[name].wait()

    def is_healthy(self, name):
        form, *words = (self.local(word) for word in SERVICES[name]["healthcheck"]["test"])
        environment = self.environment_of(name)
        if form == "CMD-SHELL":
            words = ["sh", "-c", words[0].replace("/tmp/pulse", environment["QAPLATFORM_PULSE_FILE"])]
        else:
            words = [*{"python": self.program[:1], "qaplatform": self.program}[words[0]], *words[1:]]
        return self.spawn(words, environment, stderr=subprocess.DEVNULL).wait() == 0

    def page(self, path, **options):
        return get(
            f"https://localhost:{self.ports['proxy']}{path}",
            verify=self.secrets / "tls_certificate",
            **options,
        )


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    if not (shutil.which("caddy") and shutil.which("redis-server")) and not os.environ.get("CI"):
        pytest.skip("Caddy and Redis are not both installed")
    s3 = ThreadedMotoServer("127.0.0.1", s3_port := free_port(), verbose=False)
    s3.start()
    keys = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
    bucket = boto3.resource("s3", endpoint_url=f"http://127.0.0.1:{s3_port}", **keys).create_bucket(
        Bucket="originals"
    )
    with (
        tempfile.TemporaryDirectory() as cluster,
        Stack(tmp_path_factory.mktemp("compose"), s3_port) as stack,
    ):
        stack.bucket = bucket
        stack.start_postgres(Path(cluster))
        stack.launch("valkey")
        assert "Run `qaplatform upgrade`" in stack.run("run", "cpu", status=1)
        assert stack.launch("upgrade").wait() == 0
        for name in [*LONG_RUNNING, "proxy"]:
            stack.launch(name)
        until(
            lambda: stack.page("/healthz?strict").status_code == 200 or has_only_a_low_disk(stack),
            "the stack",
        )
        yield stack
        stack.running["postgres"].send_signal(
            signal.SIGINT
        )  # as its image is stopped, not waiting for clients
    s3.stop()


def has_only_a_low_disk(stack):
    return '"problems": ["disk"]' in stack.page("/healthz").text


def test_the_site_is_served_over_tls_and_the_health_checks_pass(stack):
    login = stack.page("/")
    assert "Log in" in login.text and "max-age" in login.headers["Strict-Transport-Security"]
    assert all(cookie.secure for cookie in login.cookies) and login.cookies
    assert stack.page("/static/app.css").status_code == 200
    plain = get(f"http://127.0.0.1:{stack.ports['site']}/", allow_redirects=False)
    assert plain.headers["Location"].startswith("https://")
    assert [name for name in LONG_RUNNING if not stack.is_healthy(name)] == []
    assert not stack.is_healthy("gpu-worker")  # which is not running
    assert all(Path(stack.docker, secret["file"]).stat().st_size for secret in COMPOSE["secrets"].values())
    assert stack.secrets.stat().st_mode & 0o777 == 0o700


def test_the_application_cannot_alter_the_trail(stack):
    for statement in ("DELETE FROM audit_entry", "DROP TRIGGER append_only ON audit_entry"):
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            stack.sql(statement)


@pytest.mark.parametrize("service", ["valkey", "postgres"])
def test_a_server_is_killed(stack, service):
    folder = stack.new_night()
    stack.hold("analysed")
    ingest = stack.ingest(folder)
    stack.held()
    stack.kill(service)
    stack.release()
    if service == "valkey":
        unsent = "SELECT FROM jobs_job WHERE queue = 'ml' AND state = 'queued' AND sent_at IS NULL"
        until(lambda: stack.sql(unsent), "a job whose message could not be sent")
    else:
        assert stack.page("/healthz").status_code == 503

    def is_back():  # as Compose does, start it again whenever it ends
        if stack.running[service].poll() is not None:
            stack.launch(service)
        return ingest.poll() is not None

    until(is_back, "the run")
    assert stack.outcome(ingest)["predicted"] == LOGS
    stack.assert_each_once(folder)


def test_the_applications_role_backs_up_the_bucket_and_the_owner_restores_it(stack, tmp_path):
    (stored,) = stack.sql("SELECT count(*) FROM files_storedfile")[0]
    assert len(list(stack.bucket.objects.filter(Prefix="qa/"))) == stored
    assert not list(stack.docker.glob("*/files"))
    stack.run("backup", backup := tmp_path / "backup.tar")
    with psycopg.connect(stack.superuser, autocommit=True) as superuser:
        superuser.execute("CREATE DATABASE restored OWNER qaplatform_owner")
    elsewhere = {"QAPLATFORM_DATA_DIR": str(tmp_path / "data"), "QAPLATFORM_FILES": "s3://originals/restored"}
    for variable in ("DATABASE_URL", "DATABASE_OWNER_URL"):
        url = (stack.secrets / variable.lower()).read_text().rpartition("/")[0]
        elsewhere |= {variable: f"{url}/restored", f"{variable}_FILE": ""}
    assert f"Restored and verified {stored} originals" in stack.run("restore", backup, **elsewhere)
    assert "not empty" in stack.run("restore", backup, status=1, **elsewhere)

    next(iter(stack.bucket.objects.filter(Prefix="restored/"))).delete()
    assert "1 stored file is missing" in stack.run("verify", status=1, **elsewhere)
