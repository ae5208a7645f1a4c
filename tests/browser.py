"""A real server and a real browser. A test file takes the fixtures that it needs:

    from browser import chromium, page, server  # noqa: F401

    def test_something(server, page):
        (server.folder / "a.c").write_text(...)
        page.goto(server.link(view="edit", file="a.c"))
        expect(page.locator(".listing").last).to_contain_text("ret")
        assert server.post("/api/study", {...}).status == 200

One server and one browser serve a whole file. A test fails if its page throws, or loads from anywhere else.
"""

import contextlib
import http.client
import json
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple
from urllib.parse import urlencode, urlsplit

import pytest
from playwright.sync_api import expect, sync_playwright
from support import tool

expect.set_options(timeout=30_000)

FRONT = ".view:not([hidden])"


class Reply(NamedTuple):
    status: int
    headers: http.client.HTTPMessage
    text: str

    @property
    def json(self):
        return json.loads(self.text)


class Server(NamedTuple):
    folder: Path
    port: int
    token: str
    process: subprocess.Popen

    @property
    def origin(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    def link(self, state=None, **more) -> str:
        return f"{self.origin}/#{urlencode({'token': self.token, **(state or {}), **more})}"

    def request(self, method: str, path: str, body=None, headers=None) -> Reply:
        """With no token, unless the headers have one."""
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)) as connection:
            connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode(errors="replace"))

    def post(self, path: str, body=None, clicked=False, headers=None) -> Reply:
        own = {"Authorization": f"Bearer {self.token}", "X-Subfloor-Click": str(int(clicked))}
        return self.request("POST", path, json.dumps(body or {}), own | (headers or {}))


@contextlib.contextmanager
def serving(path: Path, *options: str):
    command = [sys.executable, "-m", "subfloor", "serve", str(path), "--port", "0", "--json", *options]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            said = json.loads(process.stdout.readline())
            link = urlsplit(said["url"])
            yield Server(Path(said["folder"]), link.port, link.fragment.removeprefix("token="), process)
        finally:
            process.terminate()
            try:
                process.wait(30)
            finally:
                process.kill()


@contextlib.contextmanager
def launched():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as browser:
        yield browser


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serving(tmp_path_factory.mktemp("served")) as running:
        yield running


@pytest.fixture(scope="module")
def chromium():
    with launched() as browser:
        yield browser


@pytest.fixture
def page(chromium):
    faults = []
    # Without a GPU, the bar that moves during each wait costs more than most of what is waited for.
    with chromium.new_context(viewport={"width": 1366, "height": 768}, reduced_motion="reduce") as context:
        page = context.new_page()
        page.on("pageerror", lambda error: faults.append(error.stack or error.message))
        page.on("console", lambda said: "Content Security Policy" in said.text and faults.append(said.text))
        page.on("request", lambda sent: sent.url.startswith(("http://127.0.0.1:", "data:")) or faults.append(sent.url))
        yield page
    assert not faults


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def tab(page, name):
    page.get_by_role("tab", name=name).click()


def box(page, name):
    return page.locator(f'{FRONT} [aria-label="{name}"]:is(input, select)')


def listing(page, name="Listing"):
    return page.get_by_role("grid", name=name, exact=True)


def editor(page):
    return page.locator(f"{FRONT} .ace_content")


def retype(page, typed):
    editor(page).click(position={"x": 4, "y": 4})
    page.keyboard.press("Control+a")
    page.keyboard.insert_text(typed)
    expect(editor(page)).to_contain_text(typed.strip().split("\n")[0])


def open_file(page, path):
    press(page, "Open…")
    page.get_by_label("Find a file").fill(path)
    page.keyboard.press("Enter")


def record(server, program):
    """Write the served folder's perf.data."""
    quietly = ("-q", "-N", "--no-bpf-event", "-e", "cpu-clock")
    tool("perf", "record", *quietly, "-o", "perf.data", f"./{program}", cwd=server.folder)
