"""Times whole commands as a user would meet them: a new process, an empty cache, compiled bytecode."""

import compileall
import os
import platform
import shlex
import statistics
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import subfloor

ROOT = Path(__file__).resolve().parent.parent
SUBFLOOR = Path(sys.executable).with_name("subfloor")
DOWNLOADS = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "subfloor-benchmarks"


class Command(NamedTuple):
    words: Sequence[object]
    status: int = 0  # Any other stops the benchmark, so that a quick refusal is never timed as an answer.
    cache: str | None = None  # A folder that an earlier command filled. Without it, the cache is empty.


class Timing(NamedTuple):
    seconds: float  # The median.
    fastest: float
    slowest: float
    megabytes: float  # The highest resident memory of any one process, in any run.
    cpu_seconds: float = 0  # The median, with that of its children.


def wheel_of(requirement: str, machine: str = "x86_64") -> Path:
    """A pinned wheel, the same one on any machine. It is fetched once and never installed.

    `machine` is a processor, for manylinux, or a whole platform tag.
    """
    folder = DOWNLOADS / f"{requirement.replace('==', '-')}-{machine}"
    if not any(folder.glob("*.whl")):
        options = ["--quiet", "--no-deps", "--only-binary=:all:", "--python-version=3.11"]
        tags = [f"manylinux_2_{minor}_{machine}" for minor in (28, 27, 24, 17, 5)]
        options += [f"--platform={tag}" for tag in (tags if machine in ("x86_64", "aarch64") else [machine])]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, "-d", folder, requirement], check=True)
    return next(folder.glob("*.whl"))


def from_wheel(requirement: str, pattern: str, machine: str = "x86_64") -> Path:
    path = wheel_of(requirement, machine)
    with zipfile.ZipFile(path) as wheel:
        (member,) = (name for name in wheel.namelist() if Path(name).match(pattern))
        return Path(wheel.extract(member, path.parent))


def _once(command: Command) -> tuple[float, float, float]:
    words = [str(word) for word in command.words]
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile() as errors:
        variables = {**os.environ, "SUBFLOOR_CACHE": command.cache or cache}
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        started = time.perf_counter()
        child = subprocess.Popen(words, env=variables, stdout=subprocess.DEVNULL, stderr=errors)
        _, status, usage = os.wait4(child.pid, 0)
        seconds = time.perf_counter() - started
        child.returncode = os.waitstatus_to_exitcode(status)
        if child.returncode != command.status:
            errors.seek(0)
            sys.exit(f"{shlex.join(words)} ended with status {child.returncode}.\n{errors.read().decode()}")
    return seconds, usage.ru_maxrss * 1024 / 1e6, usage.ru_utime + usage.ru_stime


def measure(commands: Mapping[str, Command], rounds: int, warm_up: bool = True) -> dict[str, Timing]:
    """The commands take turns, so that a busy moment slows them all. A first round, not counted, reads the files in."""
    # pip compiles what it installs, but not an editable checkout.
    compileall.compile_dir(Path(subfloor.__file__).parent, quiet=1)
    runs = [{name: _once(command) for name, command in commands.items()} for _ in range(rounds + warm_up)][warm_up:]
    timings = {}
    for name in commands:
        seconds, megabytes, cpu = zip(*(run[name] for run in runs), strict=True)
        timings[name] = Timing(
            statistics.median(seconds), min(seconds), max(seconds), max(megabytes), statistics.median(cpu)
        )
    return timings


def machine() -> str:
    models = [line for line in Path("/proc/cpuinfo").read_text().splitlines() if line.startswith("model name")]
    cpu = models[0].partition(": ")[2] if models else platform.machine()
    cores = len(os.sched_getaffinity(0))
    return f"{cpu}, {cores} cores, load {os.getloadavg()[0]:.1f}, Python {platform.python_version()}"


def version(tool: str) -> str:
    return subprocess.run([tool, "--version"], check=True, capture_output=True, text=True).stdout.splitlines()[0]


def show(timings: Mapping[str, Timing]) -> None:
    print(f"\n{'command':<28}{'median':>10}{'fastest':>10}{'slowest':>10}{'peak':>9}")
    for name, timing in timings.items():
        times = "".join(f"{1000 * seconds:>7.0f} ms" for seconds in timing[:3])
        print(f"{name:<28}{times}{timing.megabytes:>6.0f} MB")
    print("A peak is never below this script's own memory, which each command starts as a copy of.\n")


def judge(name: str, value: float, limit: float) -> bool:
    print(f"{name:<56}{value:>8.2f}   at most {limit:<5g} {'met' if value <= limit else 'MISSED'}")
    return value <= limit
