"""The S3 store, against a server of the test's own on loopback. It can reach no other address."""

import base64
import hashlib
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from apps.files import services as files
from apps.files.locations import storage_settings
from apps.files.s3 import BucketStorage


class Store(BaseHTTPRequestHandler):
    """Keeps one object, and the headers of every request."""

    def do_PUT(self):
        self.server.content = self.rfile.read(int(self.headers["Content-Length"]))
        self.answer(b"")

    def do_GET(self):
        self.answer(self.server.content)

    def answer(self, body):
        self.server.requests.append({name.lower(): value for name, value in self.headers.items()})
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Store) as server:
        server.requests, resolve = [], socket.getaddrinfo

        def only_ours(host, port, *more):
            if (host, port) != server.server_address:
                pytest.fail(f"the client asked for {host}:{port}")
            return resolve(host, port, *more)

        monkeypatch.setattr(socket, "getaddrinfo", only_ours)
        address = f"http://127.0.0.1:{server.server_port}"
        for name, value in {
            "QAPLATFORM_FILES": "s3://originals/qa",
            "QAPLATFORM_S3_ENDPOINT": address,
            "QAPLATFORM_S3_ACCESS_KEY": "ours",
            "QAPLATFORM_S3_SECRET_KEY": "our secret",
            "AWS_EC2_METADATA_SERVICE_ENDPOINT": address,  # so that a look-up would be counted here
            "no_proxy": "127.0.0.1",
        }.items():
            monkeypatch.setenv(name, value)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


@pytest.mark.parametrize(
    "machines_own",
    [
        {},
        {"AWS_ACCESS_KEY_ID": "theirs", "AWS_SECRET_ACCESS_KEY": "theirs", "AWS_SESSION_TOKEN": "theirs"},
        {"AWS_PROFILE": "absent", "AWS_S3_SESSION_PROFILE": "absent"},
        {"AWS_DEFAULTS_MODE": "auto", "AWS_REQUEST_CHECKSUM_CALCULATION": "when_supported"},
    ],
)
def test_requests_are_plain_s3_with_our_keys_alone(server, monkeypatch, machines_own):
    for name, value in machines_own.items():
        monkeypatch.setenv(name, value)
    storage = BucketStorage(**storage_settings()["OPTIONS"])
    files.put("ab" * 32, b"a plan", storage)
    assert storage.open(files.storage_name("ab" * 32)).read() == b"a plan"
    put, get = server.requests
    assert put["content-md5"] == base64.b64encode(hashlib.md5(b"a plan").digest()).decode()
    for headers in (put, get):
        assert "Credential=ours/" in headers["authorization"]
        assert {name for name in headers if "x-amz" in name} == {"x-amz-date", "x-amz-content-sha256"}
