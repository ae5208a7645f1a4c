"""How long `survey` takes on a project, beside its own build. The status is 1 if a target is missed.

It builds the project, and adds a line to one file for a while, so use a copy. Give its compile_commands.json or
Cargo.toml: .venv/bin/python benchmarks/surveying.py ggml/build/compile_commands.json ggml/src/ggml-quants.c
"""

import argparse
import os
import shlex
import sys
import tempfile
from pathlib import Path

from harness import SUBFLOOR, Command, judge, machine, measure, show

from subfloor.model.errors import SubfloorError
from subfloor.toolchains.project import commands

_C_LINE, _RUST_LINE = b"\nint changed(void) { return 1; }\n", b"\n#[used] static CHANGED: u8 = 1;\n"


def builds(project: Path, source: Path, scratch: Path) -> tuple[Command, Command]:
    """Of everything, on every core and with no linking if it is not Cargo's; and of one file."""
    if project.name == "Cargo.toml":
        cargo = Command(["cargo", "build", "--release", "--manifest-path", project, "--target-dir", scratch])
        return cargo, cargo
    lines = {}
    for file, entry in commands(str(project)):
        assert not isinstance(entry, SubfloorError), entry
        lines[file] = shlex.join(["env", "-C", entry.folder, *entry.words, file])
    (scratch / "lines").write_text("\n".join(lines.values()))
    cores = len(os.sched_getaffinity(0))
    whole = Command(["xargs", "-a", scratch / "lines", "-d", "\n", "-n1", "-P", cores, "sh", "-c"])
    return whole, Command(shlex.split(lines[str(source)]))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("project", type=Path)
    parser.add_argument("source", type=Path, help="the file to change")
    parser.add_argument("--cpu", action="store_true", help="judge by CPU time, as on a busy machine")
    options = parser.parse_args()
    project, source = options.project.resolve(), options.source.resolve()
    original = source.read_bytes()
    print(machine())
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryDirectory() as scratch:
        survey = Command([SUBFLOOR, "survey", project], cache=cache)
        whole, one = builds(project, source, Path(scratch))
        timings = measure({"first survey": survey, "unchanged survey": survey, "build": whole}, 1, warm_up=False)
        measure({"after the build": survey}, 1, warm_up=False)
        try:
            source.write_bytes(original + (_RUST_LINE if source.suffix == ".rs" else _C_LINE))
            timings |= measure({"survey after a change": survey, "that file's compile": one}, 1, warm_up=False)
        finally:
            source.write_bytes(original)
    show(timings)
    print("CPU seconds:", ", ".join(f"{name} {timing.cpu_seconds:.1f}" for name, timing in timings.items()))
    first, _, built, second, compiled = (t.cpu_seconds if options.cpu else t.seconds for t in timings.values())
    met = [
        judge("first survey / build", first / built, 1.5),
        judge("(survey after a change - 2 s) / that file's compile", (second - 2) / compiled, 2),
    ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
