"""The wheel works on its own. This test installs packages, from wherever pip is set up to find them."""

import shutil
import subprocess
import sys

from support import ROOT, tool


def test_base_install_checks_code_outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONPATH", raising=False)
    pip = (sys.executable, "-m", "pip", "--disable-pip-version-check")
    tool(*pip, "wheel", "--no-deps", "-w", tmp_path, ROOT)
    tool(sys.executable, "-m", "venv", "--without-pip", tmp_path / "venv")
    python, subfloor = tmp_path / "venv/bin/python", tmp_path / "venv/bin/subfloor"
    tool(*pip, "--python", python, "install", *tmp_path.glob("subfloor-*.whl"))
    assert list(tmp_path.glob("venv/lib/*/site-packages/subfloor/py.typed"))

    examples = shutil.copytree(ROOT / "examples", tmp_path / "examples")
    assert "holds" in tool(subfloor, "check", "loops.c", cwd=examples)
    refused = subprocess.run([subfloor, "inspect", "loops.c", "--cc", "bundled"], cwd=examples, capture_output=True)
    assert refused.returncode == 2 and b"[clang]" in refused.stderr
