"""What programs rely on stays: Python names, flags, facts and JSON fields. Shells can complete it."""

import math
import runpy
import shlex
from typing import get_type_hints

import pytest
from support import ROOT, assert_refused, tool

from subfloor.agent.operations import OPERATIONS, operation_tool
from subfloor.cli.main import parser_for
from subfloor.commands import COMMANDS, function
from subfloor.operations.fields import fields_of
from subfloor.operations.schemas import faults


def test_every_promise_is_kept_and_recorded():
    now = runpy.run_path(str(ROOT / "scripts" / "interface.py"))["offered"]()
    pinned = set((ROOT / "tests" / "interface.txt").read_text().splitlines())
    assert not pinned - set(now), "Released programs may use these."
    promised = {line for line, is_promised in now.items() if is_promised}
    assert not promised - pinned, "To promise these too, run scripts/interface.py."


def test_a_flag_is_spelled_alike_in_every_command():
    spellings = {}
    for command in COMMANDS:
        for action in parser_for(command)._actions:
            flags = tuple(flag for flag in action.option_strings if not flag.startswith("--no-"))
            for flag in flags:
                spellings.setdefault(flag, set()).add((flags, action.nargs == 0))
    assert {flag: ways for flag, ways in spellings.items() if len(ways) > 1} == {}


@pytest.mark.parametrize("name", OPERATIONS)
def test_the_command_line_and_the_tool_are_made_from_one_request(name):
    request = get_type_hints(function("operations", COMMANDS[name].operation)).get("request")
    actions, schema = {a.dest: a for a in parser_for(name)._actions}, operation_tool(name).schema["properties"]
    for field in fields_of(request) if request else ():
        if option := field.option:
            assert (field.name in schema) == option.offered
            assert not option.offered or schema[field.name]["description"] == option.help
            assert not option.usage or actions[field.name].help.startswith(option.help.replace("%", "%%"))


@pytest.mark.parametrize("value", ["0", "-1", "nan", "inf", "1e6"])
def test_a_bound_holds_on_the_command_line_and_in_json(cli, value):
    assert_refused(cli("prove", "a.c", "b.c", f"--seconds={value}"), "--seconds must be above 0 and below 1,000,000")
    if math.isfinite(seconds := float(value)):
        assert "seconds" in faults(operation_tool("prove").schema, {"left": {}, "right": {}, "seconds": seconds})


def offers(cli, shell, line):
    script = cli("completion", shell).out
    if shell == "fish":
        rows = tool("fish", "--no-config", stdin=f"{script}\ncomplete -C {shlex.quote(line)}")
        return [row.partition("\t")[0] for row in rows.splitlines()]
    words = line.split(" ")
    ask = f'COMP_WORDS=({shlex.join(words)}); COMP_CWORD={len(words) - 1}; _shtab_subfloor; echo "${{COMPREPLY[@]}}"'
    return tool("bash", stdin=f"{script}\n{ask}").split()


@pytest.mark.parametrize("shell", ["bash", "fish"])
def test_completion(cli, write, shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert offers(cli, shell, "subfloor sup") == ["superopt"]
    assert offers(cli, shell, "subfloor audit a.whl --base") == ["--baseline"]
    assert sorted(offers(cli, shell, "subfloor diff a.cu --left-target sm_9")) == ["sm_90", "sm_90a"]
    write("kernel.cu", "")
    assert offers(cli, shell, "subfloor inspect kern") == ["kernel.cu"]
    assert offers(cli, shell, "subfloor check a.c -e vectori") == ["vectorized"]


def test_completion_in_zsh(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("ZDOTDIR", str(tmp_path))
    script = tmp_path / "subfloor.zsh"
    script.write_text(cli("completion", "zsh").out)
    # At a prompt, zsh would run the hooks itself.
    ask = f"source {script}; for hook in $precmd_functions; $hook; echo $_comps[subfloor] $_shtab_subfloor_run_options"
    offered = tool("zsh", "-f", stdin=ask)
    assert offered.startswith("_shtab_subfloor ") and "--memory" in offered
