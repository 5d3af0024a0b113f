"""Events published to an MQTT broker, with a retained status and a last will."""

import json
import os
import secrets
import time
from collections import Counter
from collections.abc import Callable
from urllib.parse import quote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from rfwarden.core.errors import InputError
from rfwarden.core.labels import UNKNOWN
from rfwarden.live.events import Alert, Position, Report, Status, report_fields, report_json
from rfwarden.live.sinks.sink import NETWORK_TIMEOUT_S, Address, RefusedError
from rfwarden.live.sinks.tls import tls_context

# Two levels where a label has one, so that no label takes them and a subscriber to PREFIX/+/+ gets only alerts.
_STATUS, _TROUBLE = "health/status", "health/trouble"
_KEEPALIVE_S = 30
_HANG_UPS = 3  # on one topic in a row; under 3.1.1, hanging up is a broker's only way to refuse
_WILL_REFUSALS = ("Not authorized", "Topic name invalid", "Retain not supported")
_LEVEL_CHARACTERS = 256  # keeps a topic far below MQTT's 65,535 bytes


def topic_level(text: str) -> str:
    """Return `text` as one topic level: what MQTT reserves or forbids is percent-encoded, as is the percent sign.

    >>> topic_level("roof/north #2")
    'roof%2Fnorth %232'
    """
    kept = text[:_LEVEL_CHARACTERS]
    return "".join(c if c.isprintable() and c not in "/+#$%" else quote(c, "", errors="surrogatepass") for c in kept)


class MqttSink:
    """Publishes at QoS 1. Each connection gets a new client, so that only the outbox resends, and never paho."""

    def __init__(self, address: Address, sensor: str | None, position: Position | None = None) -> None:
        self._sensor, self._position = sensor, position
        self._address = address
        self._prefix = address.path or "rfwarden"
        if not self._prefix.isprintable() or set(self._prefix) & set("+#") or self._prefix.startswith("$"):
            cause = "has a prefix with +, #, a leading $ or a control character"
            raise InputError(str(address), cause, "Give a plain prefix, such as site/north")
        if address.password and not address.user:
            raise InputError(str(address), "has a password but no user", f"Write {address.scheme}://USER@HOST")
        self._password = address.password or os.environ.get("RFWARDEN_MQTT_PASSWORD")
        self._tls = tls_context(address) if address.scheme == "mqtts" else None
        self._client: Client | None = None
        # With one name, a new connection ends the old one, whose will then comes before the new status.
        self._client_id = f"rfwarden{secrets.token_hex(7)}"  # brokers need accept only 23 letters and digits
        self._heartbeat: Status | None = None
        self._status_is_current = False
        self._labels: dict[str, str] = {}
        """The topic level that each open alert appeared under. It keeps that when the user names its emitter."""
        self._hang_ups = Counter[str]()
        self.name = f"{address}/{self._prefix}"

    def deliver(self, report: Report, inherited: bool) -> None:
        client = self._client or self._connect()
        if isinstance(report, Alert):
            label = self._labels.setdefault(report.id, topic_level(report.track.label or UNKNOWN))
            self._publish(client, self._topic(report.sensor, label + "/updated" * (report.event == "updated")), report)
            if report.event == "left":
                del self._labels[report.id]
        elif report.event == "heartbeat":
            self._heartbeat = None
            self._publish(client, self._topic(report.sensor, _STATUS), report, retain=True)
            self._heartbeat, self._status_is_current = report, True
        else:
            self._publish(client, self._topic(report.sensor, _TROUBLE), report)

    def keep_alive(self) -> None:
        if (self._client or self._connect()).loop(0):
            raise ConnectionError("the connection to the broker was lost")
        if self._heartbeat and not self._status_is_current:  # the will has taken its place
            self.deliver(self._heartbeat, False)

    def close(self) -> None:
        client, self._client, self._status_is_current = self._client, None, False
        if client:
            if self._heartbeat and self._heartbeat.state == "stopped":
                client.disconnect()  # which withdraws the will
            if connection := client.socket():
                connection.close()

    def _topic(self, sensor: str, levels: str) -> str:
        return f"{self._prefix}/{topic_level(sensor)}/{levels}"

    def _publish(self, client: Client, topic: str, report: Report, retain: bool = False) -> None:
        answers: dict[int, ReasonCode] = {}
        client.on_publish = lambda _client, _data, mid, reason, _properties: answers.update({mid: reason})
        mid = client.publish(topic, report_json(report), qos=1, retain=retain).mid
        try:
            _wait(client, lambda: mid in answers)
        except OSError as error:
            self._hang_ups[topic] += 1
            if self._hang_ups[topic] < _HANG_UPS:
                raise
            self.close()
            raise RefusedError(f"no acknowledgement on {topic}") from error
        del self._hang_ups[topic]
        if answers[mid].is_failure:
            raise RefusedError(f"{answers[mid]} on {topic}")

    def _connect(self, protocol: MQTTProtocolVersion = MQTTProtocolVersion.MQTTv5, with_will: bool = True) -> Client:
        """Connect. Each time starts with MQTT 5, as under 3.1.1 a broker acknowledges even what it throws away."""
        client = Client(CallbackAPIVersion.VERSION2, self._client_id, protocol=protocol, reconnect_on_failure=False)
        self._client = client
        if with_will and self._sensor:
            client.will_set(self._topic(self._sensor, _STATUS), _will(self._sensor, self._position), qos=1, retain=True)
        client.connect_timeout = NETWORK_TIMEOUT_S
        if self._address.user:
            client.username_pw_set(self._address.user, self._password and os.fsencode(self._password))  # type: ignore[arg-type]
        if self._tls:
            client.tls_set_context(self._tls)
        answers: list[ReasonCode] = []
        client.on_connect = lambda _client, _data, _flags, reason, _properties: answers.append(reason)
        client.connect(self._address.host, self._address.port, _KEEPALIVE_S)
        may_be_old = protocol == MQTTProtocolVersion.MQTTv5
        try:
            _wait(client, lambda: bool(answers))
        except ConnectionError:  # some brokers close the connection at a version that they do not know
            if not may_be_old:
                raise
        if may_be_old and (not answers or answers[0] == "Unsupported protocol version"):
            self.close()
            return self._connect(MQTTProtocolVersion.MQTTv311)
        if with_will and self._sensor and str(answers[0]) in _WILL_REFUSALS:
            self.close()  # an access list that admits only the alerts' topics must not cost the alerts
            return self._connect(protocol, with_will=False)
        if answers[0].is_failure:
            raise ConnectionError(f"the broker refused the connection: {answers[0]}")
        return client


def _will(sensor: str, position: Position | None) -> str:
    """Return the last will. Its `time` is null, as the broker publishes it at a time that is not known."""
    kind, message = "sensor offline", "The broker lost its connection to the sensor."
    will = Status(secrets.token_hex(8), "trouble", 0, sensor, "offline", (kind,), kind, message, position=position)
    return json.dumps(report_fields(will) | {"time": None})


def _wait(client: Client, answered: Callable[[], bool]) -> None:
    deadline = time.monotonic() + NETWORK_TIMEOUT_S
    while not answered():
        if time.monotonic() > deadline:
            raise TimeoutError("the broker did not answer")
        try:
            lost = client.loop(0.1)
        except Exception as error:  # paho's parser raises all kinds at a server that speaks something else
            raise ConnectionError("the answer was not MQTT") from error
        if lost and not answered():
            raise ConnectionError("the connection to the broker was lost")
