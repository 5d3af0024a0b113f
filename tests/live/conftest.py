import getpass
import json
import os
import shutil
import socket
import subprocess

import pytest
from paho.mqtt.client import CallbackAPIVersion, Client
from sink_fakes import WebServer, certificate, free_port, until

MOSQUITTO = shutil.which("mosquitto", path=f"{os.environ['PATH']}:/usr/sbin")


class Broker:
    """Keeps one subscription across restarts, so that nothing published is missed."""

    def __init__(self, folder):
        self.folder, self.port, self.tls_port, self.process = folder, free_port(), free_port(), None
        self.pem = certificate(folder, "broker")
        (folder / "users").write_text("ann:hunter/2\nreader:reader\n")
        (folder / "users").chmod(0o600)
        subprocess.run(["mosquitto_passwd", "-U", folder / "users"], check=True)
        (folder / "access").write_text(
            "user ann\ntopic deny rfwarden/+/banned\ntopic write rfwarden/#\nuser reader\ntopic read #\n"
        )
        (folder / "conf").write_text(
            f"user {getpass.getuser()}\npersistence true\npersistence_location {folder}/\n"
            f"password_file {folder}/users\nacl_file {folder}/access\n"
            f"listener {self.tls_port} 127.0.0.1\ncertfile {self.pem}\nkeyfile {self.pem}\n"
            f"listener {self.port} 127.0.0.1\n"
        )
        self.url = f"mqtt://ann:hunter%2F2@127.0.0.1:{self.port}"

    def start(self):
        self.process = subprocess.Popen([MOSQUITTO, "-c", self.folder / "conf"])

        def listening():
            assert self.process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        until(listening)

    def stop(self):
        self.process.terminate()
        self.process.wait()

    def read(self):
        """What was published since the last call."""
        messages, answers = [], []
        client = Client(CallbackAPIVersion.VERSION2, "reader", clean_session=False)
        client.username_pw_set("reader", "reader")
        client.on_message = lambda _c, _d, message: messages.append(message)
        client.on_subscribe = lambda *_: answers.append(True)
        client.connect("127.0.0.1", self.port)
        for count in (1, 2):  # the second answer comes after every stored message
            client.subscribe("#", qos=1)
            until(lambda count=count: client.loop(0.01) == 0 and len(answers) == count)
        client.disconnect()
        return messages

    def states(self):
        """What a new subscriber is told of the sensor."""
        return [json.loads(message.payload)["state"] for message in self.read() if message.retain][-1:]


@pytest.fixture
def broker(tmp_path):
    if not MOSQUITTO:
        pytest.skip("needs mosquitto")
    broker = Broker(tmp_path)
    try:
        broker.start()
        broker.read()
        yield broker
    finally:
        broker.stop()


@pytest.fixture
def web(monkeypatch):
    monkeypatch.setenv("no_proxy", "*")
    server = WebServer()
    yield server
    server.close()
