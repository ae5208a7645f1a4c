"""Fixtures that every test file shares. Tests build their own binaries, with real toolchains."""

import contextlib
import io
import json
import re
import signal
import subprocess
import textwrap
from dataclasses import dataclass
from pathlib import Path

import pytest

from subfloor.cli.main import main

# Skips for what no installation can change. With --strict-skips any other fails, since it would hide a missing tool.
EXPECTED_SKIPS = re.compile(r"Landlock|(for|run) x86-64|Only totals are held|the snapshot is of other tools|micromamba")


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def pytest_addoption(parser):
    parser.addoption("--update-snapshots", action="store_true", help="rewrite tests/snapshots")
    parser.addoption("--strict-skips", action="store_true", help="fail on a skip that conftest.py does not expect")


def _refuse_skip(report, config):
    if report.skipped and not hasattr(report, "wasxfail") and config.getoption("--strict-skips"):
        _, _, reason = report.longrepr
        if not EXPECTED_SKIPS.search(reason):
            report.outcome, report.longrepr = "failed", f"{reason}\nThis skip is not in conftest.py's EXPECTED_SKIPS."
    return report


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_makereport(item):
    return _refuse_skip((yield), item.config)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _refuse_skip((yield), collector.config)


def pytest_configure():
    """A background job starts with SIGINT ignored, and so would every program that the tests interrupt."""
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_IGN:
            signal.signal(number, lambda *_: None)  # Unlike ignoring, a handler is not inherited.


@pytest.fixture(scope="session", autouse=True)
def _environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("SUBFLOOR_CACHE", str(tmp_path_factory.mktemp("cache")))
        # A crash must fail the test, not pass for a refusal with status 2.
        patch.setenv("SUBFLOOR_TRACEBACK", "1")
        yield


@pytest.fixture
def write(tmp_path):
    """Write dedented text into the test's folder. Line 1 is the first line after the opening quotes."""

    def write(name: str, text: str) -> Path:
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(textwrap.dedent(text).removeprefix("\n").encode())
        return path

    return write


@pytest.fixture
def cli(tmp_path):
    """Run the command line in this process, in the test's folder."""

    def cli(*args, cwd=None) -> Outcome:
        out, err = io.StringIO(), io.StringIO()
        with contextlib.chdir(cwd or tmp_path), contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
            try:
                status = main([str(arg) for arg in args])
            except SystemExit as stop:  # --help and --version
                status = stop.code
        return Outcome(status, out.getvalue(), err.getvalue())

    return cli


@pytest.fixture
def run(tmp_path):
    """Run a tool in the test's folder and return what it printed."""

    def run(*argv) -> str:
        try:
            return subprocess.run(list(map(str, argv)), cwd=tmp_path, check=True, capture_output=True, text=True).stdout
        except subprocess.CalledProcessError as error:
            error.add_note(error.stderr)
            raise

    return run
