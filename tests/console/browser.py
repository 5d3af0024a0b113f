"""Headless Chromium, driven over WebDriver. `python browser.py URL PNG [WIDTH HEIGHT]` takes a screenshot."""

import base64
import os
import re
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
DRIVER = shutil.which("chromedriver")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
]
PATIENCE_S = 120
TAB, ENTER = "\ue004", "\ue007"


class Browser:
    def __init__(self, client, session):
        self._client, self._session = client, session

    def _post(self, path, **body):
        response = self._client.post(f"{self._session}/{path}", json=body)
        assert response.is_success, response.text
        return response.json()["value"]

    def open(self, url, width=1280, height=900):
        size = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self._post("goog/cdp/execute", cmd="Emulation.setDeviceMetricsOverride", params=size)
        self._post("url", url="about:blank")
        self._post("url", url=url)
        self.wait("document.getElementById('banner').dataset.state != 'connecting'")

    def value(self, expression):
        return self._post("execute/sync", script=f"return {expression}", args=[])

    def wait(self, expression):
        deadline = time.monotonic() + PATIENCE_S
        while not self.value(expression):
            assert time.monotonic() < deadline, f"never true: {expression}\n{self.value('document.body.innerText')}"
            time.sleep(0.03)

    def texts(self, selector):
        return self.value(f"[...document.querySelectorAll({selector!r})].map(node => node.textContent)")

    def click(self, selector):
        """Click the middle of an element, which must be in reach of a pointer."""
        self.wait(f"document.querySelector({selector!r})?.checkVisibility()")
        [node] = self._post("element", using="css selector", value=selector).values()
        self._post(f"element/{node}/click")

    def point(self, x, y, press=False):
        moves = [{"type": "pointerMove", "x": round(x), "y": round(y)}]
        moves += [{"type": kind, "button": 0} for kind in ("pointerDown", "pointerUp") if press]
        self._post("actions", actions=[{"type": "pointer", "id": "mouse", "actions": moves}])

    def download_to(self, folder):
        place = {"behavior": "allow", "downloadPath": str(folder)}
        self._post("goog/cdp/execute", cmd="Browser.setDownloadBehavior", params=place)

    def shows(self, selector, text):
        """Wait until an element that matches has this text in it."""
        nodes = f"[...document.querySelectorAll({selector!r})]"
        self.wait(f"{nodes}.some(node => node.checkVisibility() && node.textContent.includes({text!r}))")

    def press(self, keys):
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self._post("actions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}])

    def complaints(self):
        """Script errors, failed requests and breaches of the content policy since the last call."""
        return [entry["message"] for entry in self._post("se/log", type="browser")]

    def screenshot(self, path):
        Path(path).write_bytes(base64.b64decode(self._client.get(f"{self._session}/screenshot").json()["value"]))


@contextmanager
def chromium():
    as_root = hasattr(os, "geteuid") and os.geteuid() == 0
    options = {"binary": CHROMIUM, "args": FLAGS + ["--no-sandbox"] * as_root}
    wanted = {"goog:chromeOptions": options, "goog:loggingPrefs": {"browser": "WARNING"}}
    with subprocess.Popen([DRIVER, "--port=0"], stdout=subprocess.PIPE, text=True) as driver:
        try:
            port = next(found[1] for line in driver.stdout if (found := re.search(r"successfully on port (\d+)", line)))
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60, trust_env=False) as client:
                response = client.post("/session", json={"capabilities": {"alwaysMatch": wanted}})
                assert response.is_success, response.text
                session = f"/session/{response.json()['value']['sessionId']}"
                try:
                    yield Browser(client, session)
                finally:
                    client.delete(session)
        finally:
            driver.terminate()


if __name__ == "__main__":
    with chromium() as browser:
        browser.open(sys.argv[1], *map(int, sys.argv[3:]))
        browser.screenshot(sys.argv[2])
