"""Headless chromium, driven through the DevTools protocol on a pipe. It has no network."""

import base64
import json
import os
import select
import signal
import subprocess
from contextlib import contextmanager, suppress

from programs import program

DESKTOP = (1200, 900)
PHONE = (375, 700)
_FLAGS = [
    "--headless",
    "--no-sandbox",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-first-run",
    "--no-proxy-server",
    "--hide-scrollbars",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--remote-debugging-pipe",
]
_PATIENCE_SECONDS = 300


class Browser:
    """One tab."""

    def __init__(self, process):
        self._process = process
        self._unread = b""
        self._events = []
        self._last_id = 0
        self._session = {}

        target = self._call("Target.createTarget", url="about:blank")
        self._session = self._call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Network", "Runtime", "Log"):
            self._call(f"{domain}.enable")

    def open(self, path, screen=DESKTOP, *, dark=False):
        scheme = {"name": "prefers-color-scheme", "value": "dark" if dark else "light"}
        self._call("Emulation.setEmulatedMedia", features=[scheme])
        width, height = screen
        self._call(
            "Emulation.setDeviceMetricsOverride",
            width=width,
            height=height,
            deviceScaleFactor=1,
            mobile=screen == PHONE,
        )
        self._events.clear()
        self._call("Page.navigate", url=path.as_uri())
        self._wait_for_page()
        return self

    def evaluate(self, expression):
        answer = self._call("Runtime.evaluate", expression=expression, returnByValue=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def each(self, selector, expression):
        """The value of a JavaScript expression for each `element` that matches."""
        elements = f"[...document.querySelectorAll({json.dumps(selector)})]"
        return self.evaluate(f"{elements}.map((element) => {expression})")

    def texts(self, selector):
        """What a reader sees of each element that matches and is shown."""
        texts = self.each(selector, "element.checkVisibility() ? element.innerText : null")
        return [" ".join(text.split()) for text in texts if text is not None]

    def text(self, selector="body"):
        return self.texts(selector)[0]

    def boxes(self, selector):
        """The left, top, right, bottom, width and height of each element that matches."""
        return self.each(selector, "element.getBoundingClientRect().toJSON()")

    def click(self, selector):
        self.evaluate(f"document.querySelector({json.dumps(selector)}).click()")

    def follow(self, selector):
        """Click a link to another page."""
        self._events.clear()
        self.click(selector)
        self._wait_for_page()

    def press(self, key):
        self._call("Input.dispatchKeyEvent", type="keyDown", key=key, text=key)

    def settle(self):
        """Wait until a page has stopped scrolling."""
        pause = "new Promise((resolve) => setTimeout(resolve, 250))"
        self._call("Runtime.evaluate", expression=pause, awaitPromise=True)

    def unfold(self):
        self.each("details", "element.open = true")

    @property
    def title(self):
        return self.evaluate("document.title")

    @property
    def width(self):
        """The width of the page's content. A page that fits has the screen's."""
        return self.evaluate("document.documentElement.scrollWidth")

    @property
    def requests(self):
        """The URLs that the page has asked for."""
        return [event["request"]["url"] for event in self._of("Network.requestWillBeSent")]

    @property
    def errors(self):
        """The page's uncaught exceptions, and all that the browser has refused to load or run."""
        entries = [event["entry"] for event in self._of("Log.entryAdded")]
        refused = [entry["text"] for entry in entries if entry["level"] == "error"]
        return refused + self._of("Runtime.exceptionThrown")

    def screenshot(self, path, max_height=4000):
        height = min(max_height, self.evaluate("document.documentElement.scrollHeight"))
        clip = {"x": 0, "y": 0, "width": self.width, "height": height, "scale": 1}
        picture = self._call("Page.captureScreenshot", clip=clip, captureBeyondViewport=True)
        path.write_bytes(base64.b64decode(picture["data"]))

    def _of(self, method):
        return [event["params"] for event in self._events if event["method"] == method]

    def _wait_for_page(self):
        while not self._of("Page.loadEventFired"):
            self._receive()

    def _call(self, method, **params):
        self._last_id += 1
        request = {"id": self._last_id, "method": method, "params": params, **self._session}
        self._process.stdin.write(json.dumps(request).encode() + b"\0")
        self._process.stdin.flush()

        while (answer := self._receive()).get("id") != self._last_id:
            pass
        assert "error" not in answer, answer
        return answer["result"]

    def _receive(self):
        pipe = self._process.stdout.fileno()
        while b"\0" not in self._unread:
            assert select.select([pipe], [], [], _PATIENCE_SECONDS)[0], "chromium does not answer"
            block = os.read(pipe, 1 << 20)
            assert block, "chromium has ended; see chromium.log"
            self._unread += block

        text, _, self._unread = self._unread.partition(b"\0")
        message = json.loads(text)
        if "method" in message:
            self._events.append(message)
        return message


@contextmanager
def chromium(folder):
    """`folder` gets its profile and its log."""
    # chromium reads commands from descriptor 3, and answers on descriptor 4.
    argv = ["sh", "-c", 'exec "$@" 3<&0 4>&1 </dev/null >chromium.log 2>&1', "sh"]
    argv += [program("chromium"), *_FLAGS, f"--user-data-dir={folder}/profile"]
    env = os.environ | {"XDG_CONFIG_HOME": str(folder), "XDG_CACHE_HOME": str(folder)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    with subprocess.Popen(argv, cwd=folder, env=env, start_new_session=True, **pipes) as process:
        try:
            yield Browser(process)
        finally:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
