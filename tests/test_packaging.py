"""The wheel works on its own. These tests install packages, from wherever pip is set up to find them."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest
from support import ROOT, assert_holds, tool

from subfloor.host.tools import host_family
from subfloor.kernels import building
from subfloor.toolchains import bundled_clang

PIP = (sys.executable, "-m", "pip", "--disable-pip-version-check")
USE_KERNELS = "from subfloor import kernels; print(kernels.dot([1, 2], [3, 4]), kernels.tiers()[0])"


@pytest.fixture(scope="module", autouse=True)
def _isolated():
    with pytest.MonkeyPatch.context() as patch:
        for name in ("PYTHONPATH", "CC"):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="module")
def sdist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sdist")
    tool(sys.executable, "-m", "hatchling", "build", "-t", "sdist", "-d", folder, cwd=ROOT)
    return next(folder.glob("*.tar.gz"))


@pytest.fixture(scope="module")
def wheel(sdist):
    tool(*PIP, "wheel", "--no-deps", "--no-cache-dir", "-w", sdist.parent, sdist)
    return next(sdist.parent.glob("*.whl"))


def new_python(folder):
    tool(sys.executable, "-m", "venv", "--without-pip", folder / "venv")
    return folder / "venv/bin/python"


def use_kernels(python, folder, **variables):
    """With no compiler on the path, and a cache of the test's own."""
    variables = {**os.environ, "PATH": str(folder), "SUBFLOOR_CACHE": str(folder / "cache"), **variables}
    done = subprocess.run([python, "-c", USE_KERNELS], env=variables, cwd=folder, capture_output=True, text=True)
    return done.stdout + done.stderr


def test_base_install_checks_code_outside_the_checkout(tmp_path, wheel):
    python, subfloor = new_python(tmp_path), tmp_path / "venv/bin/subfloor"
    tool(*PIP, "--python", python, "install", "--no-compile", wheel)
    assert list(tmp_path.glob("venv/lib/*/site-packages/subfloor/py.typed"))
    assert use_kernels(python, tmp_path) == "11.0 reference\n"

    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    assert "holds" in tool(subfloor, "check", "loops.c", cwd=examples)
    refused = subprocess.run([subfloor, "inspect", "loops.c", "--cc", "bundled"], cwd=examples, capture_output=True)
    assert refused.returncode == 2 and b"[clang]" in refused.stderr
    assert "superopt" in tool(subfloor, "completion", "bash")  # It reads the flags of every command.
    (examples / "next.c").write_text("int next(int x) { return x + 1; }")
    refused = subprocess.run([subfloor, "superopt", "next.c"], cwd=examples, capture_output=True)
    assert refused.returncode == 2 and b"[superopt]" in refused.stderr

    # The build beside the sources is not used once they change.
    (header,) = tmp_path.glob("venv/lib/*/site-packages/subfloor/kernels/c/tier.h")
    header.write_text(header.read_text() + "\n")
    assert "needs a C compiler" in use_kernels(python, tmp_path)


def test_the_wheel_passes_its_own_audit(cli, wheel, sdist):
    assert "-cp311-abi3-" in wheel.name
    with zipfile.ZipFile(wheel) as archive, tarfile.open(sdist) as sources:
        built = [name for name in [*archive.namelist(), *sources.getnames()] if name.endswith(".so")]
    assert built == [f"subfloor/kernels/{building.file_name()}"]
    outcome = cli("audit", wheel, "--baseline", {"aarch64": "armv8-a"}.get(host_family(), "x86-64"), "--json")
    assert_holds(outcome)
    assert [file["exec_stack"] for file in outcome.json["files"]] == [False]


def test_with_no_compiler_it_installs_and_builds_on_first_use(tmp_path, sdist):
    python = new_python(tmp_path)
    install = [*PIP, "--python", python, "install", "--no-deps", "--no-compile", "--no-cache-dir", sdist]
    tool("env", f"PATH={tmp_path}", *install)
    (packages,) = tmp_path.glob("venv/lib/*/site-packages")
    assert not list(packages.rglob("*.so"))
    assert "needs a C compiler" in use_kernels(python, tmp_path)
    assert "false said" in use_kernels(python, tmp_path, CC=shutil.which("false"))

    (packages / "ziglang").symlink_to(Path(bundled_clang.find()).parent)
    assert use_kernels(python, tmp_path) == "11.0 reference\n"
    (packages / "ziglang").unlink()
    assert use_kernels(python, tmp_path) == "11.0 reference\n"

    source = packages / "subfloor/kernels/c/reference.c"
    source.write_text(source.read_text() + "\n")
    assert "needs a C compiler" in use_kernels(python, tmp_path)
