"""The set-up that the other scripts share. It needs the standard library alone."""

import hashlib
import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
VENV = ROOT / ".venv"
_OLDEST_PYTHON = (3, 11)
_EXTRAS = ("all", "dev")  # Each includes those before it.


def program(name: str) -> Path:
    return VENV / "bin" / name


def run(*command: object) -> int:
    """Show a command, and run it at the root of the checkout."""
    words = [str(word) for word in command]
    print("\n$", shlex.join([os.path.basename(words[0]), *words[1:]]), flush=True)
    return subprocess.run(words, cwd=ROOT).returncode


def require(*command: object) -> None:
    if status := run(*command):
        sys.exit(f"That command failed with status {status}.")


def install_packages(packages: list[str]) -> None:
    """Install Debian packages where that needs no password, and otherwise say what to install."""
    sudo = [] if os.geteuid() == 0 else ["sudo", "-n"]
    is_allowed = not sudo or (
        shutil.which("sudo") and not subprocess.run([*sudo, "true"], capture_output=True).returncode
    )
    if not (shutil.which("apt-get") and is_allowed):
        sys.exit(
            "Install these packages, or your system's equals, and run this again:\n"
            f"  sudo apt-get install {' '.join(packages)}"
        )
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq"]
    run(*apt, "update")  # One stale source fails this, and the packages may well come from another.
    require(*apt, "install", "-y", "--no-install-recommends", *packages)


def _create() -> None:
    try:
        import ensurepip  # noqa: F401
    except ImportError:  # Debian and Ubuntu package it apart from Python.
        install_packages([f"python3.{sys.version_info.minor}-venv"])
    require(sys.executable, "-m", "venv", "--clear", VENV)


def prepare(extra: str) -> None:
    """Make .venv and install the checkout there with an extra, unless that was done for this pyproject.toml."""
    if sys.version_info < _OLDEST_PYTHON:
        sys.exit("subfloor needs Python {}.{} or later. Run this script with one.".format(*_OLDEST_PYTHON))
    if not (program("python").exists() and program("pip").exists()):
        _create()
    # A virtual environment holds its own path, so a checkout that was moved needs a new install too.
    digest = hashlib.sha256(os.fsencode(ROOT) + (ROOT / "pyproject.toml").read_bytes()).hexdigest()
    stamp = VENV / "installed"
    if stamp.exists() and stamp.read_text() in [f"{name} {digest}" for name in _EXTRAS[_EXTRAS.index(extra) :]]:
        return
    print("Installing into .venv. The bundled compilers are a few hundred megabytes; later runs skip this.")
    require(program("python"), "-m", "pip", "install", "--quiet", "--disable-pip-version-check", "-e", f".[{extra}]")
    stamp.write_text(f"{extra} {digest}")


if __name__ == "__main__":
    prepare("dev")
