"""Alerts published to an MQTT broker."""

import os
import secrets
import time
from collections.abc import Callable
from urllib.parse import quote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion, MQTTProtocolVersion
from paho.mqtt.reasoncodes import ReasonCode

from rfwarden.core.errors import InputError
from rfwarden.core.labels import UNKNOWN
from rfwarden.live.events import Alert
from rfwarden.live.sinks.address import Address
from rfwarden.live.sinks.fields import alert_json
from rfwarden.live.sinks.sink import NETWORK_TIMEOUT_S
from rfwarden.live.sinks.tls import tls_context

_KEEPALIVE_S = 30
_LEVEL_CHARACTERS = 256  # keeps a topic far below MQTT's 65,535 bytes


def topic_level(text: str) -> str:
    """Percent-encodes what MQTT reserves or forbids, and the percent sign itself."""
    kept = text[:_LEVEL_CHARACTERS]
    return "".join(c if c.isprintable() and c not in "/+#$%" else quote(c, "", errors="surrogatepass") for c in kept)


class MqttSink:
    """Each connection gets a new client, so that paho never resends behind the spool's back."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._prefix = address.path or "rfwarden"
        if not self._prefix.isprintable() or set(self._prefix) & set("+#") or self._prefix.startswith("$"):
            cause = "has a prefix with +, #, a leading $ or a control character"
            raise InputError(str(address), cause, "Give a plain prefix, such as site/north")
        if address.password and not address.user:
            raise InputError(str(address), "has a password but no user", f"Write {address.scheme}://USER@HOST")
        self._password = address.password or os.environ.get("RFWARDEN_MQTT_PASSWORD")
        self._tls = tls_context(address) if address.scheme == "mqtts" else None
        # Under 3.1.1 a broker acknowledges even what its access list throws away.
        self._protocol = MQTTProtocolVersion.MQTTv5
        self._client: Client | None = None
        self.name = f"{address}/{self._prefix}"

    def deliver(self, alert: Alert, inherited: bool) -> None:
        client = self._client or self._connect()
        answers: dict[int, ReasonCode] = {}
        client.on_publish = lambda _client, _data, mid, reason, _properties: answers.update({mid: reason})
        topic = f"{self._prefix}/{topic_level(alert.sensor)}/{topic_level(alert.track.label or UNKNOWN)}"
        mid = client.publish(topic, alert_json(alert), qos=1).mid
        _wait(client, lambda: mid in answers)
        if answers[mid].is_failure:
            raise ConnectionError(f"the broker refused the alert: {answers[mid]}")

    def tend(self) -> None:
        if (self._client or self._connect()).loop(0):
            raise ConnectionError("the connection to the broker was lost")

    def close(self) -> None:
        client, self._client = self._client, None
        if client:
            client.disconnect()
            if connection := client.socket():
                connection.close()

    def _connect(self) -> Client:
        name = f"rfwarden{secrets.token_hex(7)}"  # brokers need accept only 23 letters and digits
        client = Client(CallbackAPIVersion.VERSION2, name, protocol=self._protocol, reconnect_on_failure=False)
        self._client = client
        client.connect_timeout = NETWORK_TIMEOUT_S
        if self._address.user:
            client.username_pw_set(self._address.user, self._password and os.fsencode(self._password))  # type: ignore[arg-type]
        if self._tls:
            client.tls_set_context(self._tls)
        answers: list[ReasonCode] = []
        client.on_connect = lambda _client, _data, _flags, reason, _properties: answers.append(reason)
        client.connect(self._address.host, self._address.port, _KEEPALIVE_S)
        _wait(client, lambda: bool(answers))
        if answers[0] == "Unsupported protocol version" and self._protocol == MQTTProtocolVersion.MQTTv5:
            self.close()
            self._protocol = MQTTProtocolVersion.MQTTv311
            return self._connect()
        if answers[0].is_failure:
            raise ConnectionError(f"the broker refused the connection: {answers[0]}")
        return client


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
