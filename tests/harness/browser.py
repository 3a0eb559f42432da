"""Headless Chromium, driven over its DevTools pipe."""

import base64
import itertools
import json
import os
import select
import subprocess
from pathlib import Path
from typing import Any

from .lab import Lab
from .waiting import PATIENCE, wait_until

_FLAGS = [
    "--headless",
    "--hide-scrollbars",
    "--no-sandbox",
    "--no-first-run",
    "--no-proxy-server",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.*",
    "--remote-debugging-pipe",
]


class Browser:
    """One tab, on `url`. Use it as a context manager."""

    def __init__(self, lab: Lab, url: str) -> None:
        self._lab, self._url = lab, url
        self._ids = itertools.count(1)
        self._unread = b""
        self._session: dict[str, str] = {}
        #: What the browser has reported, unasked.
        self.events: list[Any] = []

    def __enter__(self) -> "Browser":
        # Chromium reads commands from descriptor 3 and answers on 4.
        chromium = ["sh", "-c", 'exec chromium "$@" 3<&0 4>&1 </dev/null >/dev/null 2>&1', "sh"]
        profile = self._lab.folder("chromium")
        self._process = self._lab.processes.spawn(
            [*chromium, *_FLAGS, f"--user-data-dir={profile}", "about:blank"],
            env={"TMPDIR": str(profile)},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            bufsize=0,
        )
        target = self.call("Target.createTarget", url="about:blank")
        self._session = self.call("Target.attachToTarget", **target, flatten=True)
        for domain in ("Runtime", "Log", "Network", "Page"):
            self.call(f"{domain}.enable")
        size = {"width": 1280, "height": 600, "deviceScaleFactor": 1, "mobile": False}
        self.call("Emulation.setDeviceMetricsOverride", **size)
        self.call("Page.navigate", url=self._url)
        return self

    def __exit__(self, *exception: object) -> None:
        self._lab.processes.kill(self._process)

    def call(self, method: str, **params: Any) -> Any:
        call_id = next(self._ids)
        command = {"id": call_id, "method": method, "params": params, **self._session}
        assert self._process.stdin
        self._process.stdin.write(json.dumps(command).encode() + b"\0")
        while (message := self._read()).get("id") != call_id:
            self.events.append(message)
        if "error" in message:
            raise RuntimeError(f"{method}: {message['error']}")
        return message["result"]

    def evaluate(self, script: str) -> Any:
        """The value of a JavaScript expression; None if it throws."""
        answer = self.call("Runtime.evaluate", expression=script, returnByValue=True)
        return None if "exceptionDetails" in answer else answer["result"].get("value")

    def wait_text(self, selector: str, text: str) -> None:
        script = f"document.querySelector({selector!r}).innerText"
        wait_until(lambda: text in (self.evaluate(script) or ""), f"{text!r} in {selector}")

    def reported(self, method: str) -> list[Any]:
        return [event["params"] for event in self.events if event.get("method") == method]

    def screenshot(self, path: Path) -> None:
        page = self.call("Page.getLayoutMetrics")["cssContentSize"] | {"scale": 1}
        shot = self.call("Page.captureScreenshot", clip=page, captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(shot["data"]))

    def _read(self) -> Any:
        assert self._process.stdout
        while b"\0" not in self._unread:
            if not select.select([self._process.stdout], [], [], PATIENCE)[0]:
                raise TimeoutError("Chromium does not answer")
            if not (chunk := os.read(self._process.stdout.fileno(), 1 << 20)):
                raise RuntimeError("Chromium has ended; is it installed?")
            self._unread += chunk
        message, _, self._unread = self._unread.partition(b"\0")
        return json.loads(message)
