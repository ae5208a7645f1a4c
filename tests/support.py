"""Tools and small readers that several test files use."""

import subprocess
from pathlib import Path

from subfloor.host.tools import bundled_cuda

ROOT = Path(__file__).resolve().parent.parent


def tool(*argv, cwd=None, stdin=None) -> str:
    """Run a tool, and return all that it printed. For fixtures that outlive one test."""
    done = subprocess.run(
        list(map(str, argv)), cwd=cwd, input=stdin, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def cuda(name: str) -> str:
    """One of the bundled NVIDIA tools, whatever toolkit the system has."""
    path = bundled_cuda(name)
    assert path, f"{name} is missing; run scripts/test.py"
    return path


def facts(outcome) -> dict[str, dict]:
    """From `inspect --json`, each function's facts by its symbol."""
    assert outcome.status == 0, outcome.out + outcome.err
    return {function["symbol"]: function["facts"] for function in outcome.json["functions"]}


def verdicts(outcome) -> list[tuple[str, str]]:
    """From `check --json`, each function with its verdict."""
    assert outcome.status != 2, outcome.err
    return [(result["function"], result["verdict"]) for result in outcome.json["results"]]


def assert_holds(outcome) -> None:
    assert outcome.status == 0, outcome.out + outcome.err


def assert_refused(outcome, *words: str) -> None:
    assert outcome.status == 2, outcome.out + outcome.err
    for word in words:
        assert word in outcome.err
