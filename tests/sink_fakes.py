"""Alerts, sinks and certificates for the tests of sinks."""

import ipaddress
import json
import socket
import ssl
import threading
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from rfwarden.core.labels import Kind
from rfwarden.live.events import Alert, Status, TrackView
from rfwarden.live.sinks.sink import RefusedError

PATIENCE_S = 30
TRACK = TrackView(7, "elrs", "elrs", True, 1.5, 2.0, 50, (2.41e9, 2.42e9), 8e5, 0.01, 17.0, 0.25, Kind.DRONE)


def alert(id, event="appeared", sensor="roof", **track):
    return Alert(str(id), event, 1_700_000_000.25, sensor, replace(TRACK, **track), None)


def status(id, event="heartbeat", state="watching", time=1_700_000_000.25, sensor="roof", **facts):
    return Status(str(id), event, time, sensor, state, **facts)


def until(condition):
    deadline = time.monotonic() + PATIENCE_S
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.01)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


class FakeSink:
    def __init__(self, name="fake", up=True):
        self.name, self.up, self.got, self.inherited, self.tries = name, up, [], [], 0
        self.refusing = set()
        self.moving = threading.Event()
        self.moving.set()

    def deliver(self, alert, inherited):
        self.keep_alive()
        if alert.id == "poison":
            raise ValueError(alert.id)
        if (alert.id, alert.event) in self.refusing:
            raise RefusedError("not allowed")
        self.got.append(alert.id)
        if inherited:
            self.inherited.append(alert)

    def keep_alive(self):
        self.tries += 1
        self.moving.wait()
        if not self.up:
            raise ConnectionError("unplugged")

    def close(self):
        pass


def certificate(folder, name):
    """Self-signed, for 127.0.0.1 and `name`, in one file with its key."""
    key = ec.generate_private_key(ec.SECP256R1())
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now, day = datetime.now(UTC), timedelta(days=1)
    names = x509.SubjectAlternativeName([x509.IPAddress(ipaddress.ip_address("127.0.0.1")), x509.DNSName(name)])
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    pem = serialization.Encoding.PEM
    path = folder / f"{name}.pem"
    path.write_bytes(
        builder.add_extension(names, False).sign(key, hashes.SHA256()).public_bytes(pem)
        + key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    )
    return path


class WebServer:
    """Takes posts on loopback. It answers with `status`, and can be stopped and started on the same port."""

    def __init__(self, pem=None):
        self.port, self.status, self.posts, self.tries, self._pem = free_port(), 200, [], 0, pem
        self.start()

    def start(self):
        outer = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body, status = json.loads(self.rfile.read(int(self.headers["Content-Length"]))), outer.status
                if status == 200:
                    outer.posts.append(SimpleNamespace(path=self.path, headers=self.headers, body=body))
                outer.tries += 1
                self.send_response(status)
                self.send_header("Location", "/elsewhere")
                self.end_headers()

            def do_GET(self):
                self.send_response(200)
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = HTTPServer(("127.0.0.1", self.port), Handler)
        if self._pem:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(self._pem)
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()

    def close(self):
        self._server.shutdown()
        self._server.server_close()
