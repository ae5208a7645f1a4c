"""What is imported when, and Ctrl-C before any command has begun."""

import os
import subprocess
import sys
import tomllib
from importlib import import_module

import pytest
from support import ROOT, assert_refused

from subfloor.model.patterns import deferred

MODULE, _, FUNCTION = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["scripts"]["subfloor"].partition(
    ":"
)
INTERRUPTING = """
import os, runpy, sys
class Finder:
    def find_spec(self, name, *_):
        if name == {module!r}:
            os.kill(os.getpid(), 2)
sys.modules.pop({module!r}, None)
sys.meta_path.insert(0, Finder())
sys.argv[1:] = ["facts"]
{start}
"""


@pytest.mark.parametrize("module", ["subfloor.version", "signal", "argparse", "subfloor.operations.vocabulary"])
@pytest.mark.parametrize(
    "start", [f"from {MODULE} import {FUNCTION}; {FUNCTION}()", "runpy.run_module('subfloor', run_name='__main__')"]
)
def test_it_ends_quietly(module, start):
    done = subprocess.run([sys.executable, "-c", INTERRUPTING.format(module=module, start=start)], capture_output=True)
    assert (done.returncode, done.stderr) == (130, b"")


def printed_by(code):
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


def test_a_check_starts_its_compiler_before_it_imports_the_analyses():
    loaded = printed_by("import sys, subfloor.cli.check, subfloor.toolchains.cc; print(*sys.modules)")
    assert "subfloor.loading" in loaded
    assert not [name for name in loaded if name.startswith("subfloor.analysis")]


def test_facts_are_listed_in_one_order_whichever_was_asked_first():
    listing = "from subfloor.facts.vocabulary import FACTS; {}; print(*FACTS)"
    assert printed_by(listing.format("FACTS['tensor_cores']")) == printed_by(listing.format("pass")) != []


@pytest.mark.parametrize("name", ["f.c", "f.py"])
def test_a_wrong_expectation_is_refused_before_the_build_ends(cli, write, name):
    write("f.c", "int f(void) { return missing; }")
    write("f.py", "import triton\nopen('ran', 'w')")
    assert_refused(cli("check", name, "-e", "vectorised"), "no fact named vectorised")
    assert not os.path.exists("ran")


def test_every_deferred_pattern_compiles():
    sources = (path for path in (ROOT / "src").rglob("*.py") if "import deferred" in path.read_text())
    modules = [".".join(path.relative_to(ROOT / "src").with_suffix("").parts) for path in sources]
    members = (member for name in modules for member in vars(import_module(name.removesuffix(".__init__"))).values())
    patterns = [member.pattern for member in members if isinstance(member, type(deferred("")))]
    assert len(patterns) >= len(modules) > 0
