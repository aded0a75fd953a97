"""Headless Chromium, through the few WebDriver commands that the tests need."""

import base64
import http.client
import json
import re
import subprocess

from harness import wait_for

TAB, ENTER, ESCAPE, DOWN = "\ue004", "\ue007", "\ue00c", "\ue015"
FLAGS = (
    "--headless",
    "--no-sandbox",  # it does not start as root otherwise
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)


class Browser:
    def __init__(self, folder):
        log = folder / "chromedriver.log"
        with log.open("w") as output:
            self.driver = subprocess.Popen(["chromedriver", "--port=0"], stdout=output, stderr=output)
        self.session = "/session"
        try:
            self.port = int(wait_for(lambda: re.search(r"successfully on port (\d+)", log.read_text()))[1])
            wanted = {"goog:chromeOptions": {"args": FLAGS}, "goog:loggingPrefs": {"browser": "ALL"}}
            self.session += "/" + self.call("", capabilities={"alwaysMatch": wanted})["sessionId"]
        except BaseException:
            self.driver.terminate()
            raise

    def close(self):
        try:
            self.call("", "DELETE")
        finally:
            self.driver.terminate()
            self.driver.wait()

    def call(self, path, method="POST", **body):
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=180)
        try:
            connection.request(method, self.session + path, json.dumps(body) if method == "POST" else None)
            answer = connection.getresponse()
            value = json.load(answer)["value"]
        finally:
            connection.close()
        assert answer.status == 200, value["message"]
        return value

    def devtools(self, command, **parameters):
        return self.call("/goog/cdp/execute", cmd=command, params=parameters)

    def resize(self, width, height):
        self.devtools(
            "Emulation.setDeviceMetricsOverride", width=width, height=height, deviceScaleFactor=1, mobile=False
        )

    def open(self, url):
        self.call("/url", url="about:blank")
        self.call("/url", url=url)

    def evaluate(self, expression, *arguments):
        return self.call("/execute/sync", script=f"return {expression}", args=arguments)

    def each(self, selector, expression):
        """`expression` of each element `e` that is on show."""
        shown = "[...document.querySelectorAll(arguments[0])].filter((e) => e.checkVisibility())"
        return self.evaluate(f"{shown}.map((e) => {expression})", selector)

    def text(self, selector):
        return "\n".join(self.each(selector, "e.innerText"))

    def rows(self, selector):
        return self.each(f"{selector} tbody tr", "[...e.cells].map((cell) => cell.innerText.trim())")

    def wait_for_text(self, selector, text):
        wait_for(lambda: text in self.text(selector))

    def _element(self, selector):
        (reference,) = self.call("/element", using="css selector", value=selector).values()
        return f"/element/{reference}"

    def click(self, selector):
        self.call(self._element(selector) + "/click")

    def type(self, selector, text):
        self.call(self._element(selector) + "/value", text=text)

    def choose(self, *paths):
        self.type("#files", "\n".join(map(str, paths)))

    def drop(self, *paths):
        data = {"items": [], "files": list(map(str, paths)), "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            self.devtools("Input.dispatchDragEvent", type=kind, x=600, y=300, data=data)

    def press(self, keys):
        strokes = [{"type": kind, "value": key} for key in keys for kind in ("keyDown", "keyUp")]
        self.call("/actions", actions=[{"type": "key", "id": "keyboard", "actions": strokes}])

    def tab_to(self, selector):
        for _ in range(40):
            if self.evaluate("document.activeElement.matches(arguments[0])", selector):
                return
            self.press(TAB)
        raise AssertionError(f"Tab never reaches {selector}")

    def faults(self):
        """The console's errors since the last call, but for the requests that a test makes fail."""
        log = self.call("/se/log", type="browser")
        return [entry["message"] for entry in log if entry["level"] == "SEVERE" and entry["source"] != "network"]

    def screenshot(self, path):
        width, height = self.evaluate("[innerWidth, document.body.offsetHeight]")
        self.resize(width, height)
        path.write_bytes(base64.b64decode(self.devtools("Page.captureScreenshot")["data"]))
