"""The broker over TLS, against a Redis server of the tests' own, on loopback."""

import os
import shutil
from types import SimpleNamespace

import pytest
import redis
import trustme
from celery import Celery

from ml_engine.errors import InputError
from qaplatform.broker import broker_settings
from tests.servers import free_port, serving


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not (shutil.which("redis-server") or os.environ.get("CI")):
        pytest.skip("Redis is not installed")
    folder, port, issuing = tmp_path_factory.mktemp("redis"), free_port(), trustme.CA().create_child_ca()
    issuing.cert_pem.write_to_path(folder / "ca.pem")
    issuing.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(pem := folder / "server.pem")
    options = {"bind": "127.0.0.1", "port": 0, "tls-port": port, "tls-auth-clients": "no", "dir": folder}
    options |= {"tls-cert-file": pem, "tls-key-file": pem}
    words = [word for name, value in options.items() for word in (f"--{name}", str(value))]
    with serving(["redis-server", *words], port):
        yield SimpleNamespace(port=port, authority=folder / "ca.pem")


def ping(url):
    url, transport_options, tls = broker_settings(url, {})
    with Celery(set_as_current=False, fixups=[]) as app:
        app.conf.update(broker_url=url, broker_transport_options=transport_options, broker_use_ssl=tls)
        with app.connection_for_write() as connection:
            return connection.transport.create_channel(connection.transport).client.ping()


@pytest.mark.parametrize("scheme", ["rediss", "valkeys"])
def test_a_certificate_is_trusted_only_through_a_known_authority(server, scheme):
    with pytest.raises(redis.ConnectionError, match="certificate verify failed"):
        ping(f"{scheme}://127.0.0.1:{server.port}/0")
    assert ping(f"{scheme}://127.0.0.1:{server.port}/0?ssl_ca_certs={server.authority}")


def test_a_certificate_for_another_name_is_refused(server):
    with pytest.raises(redis.ConnectionError, match="mismatch"):
        ping(f"rediss://localhost:{server.port}/0?ssl_ca_certs={server.authority}")


@pytest.mark.parametrize("option", ["ssl_cert_reqs=none", "ssl_cert_reqs=typo", "ssl_check_hostname=false"])
def test_verifying_cannot_be_switched_off(option):
    with pytest.raises(InputError, match="always verified"):
        broker_settings(f"rediss://127.0.0.1/0?{option}", {})
