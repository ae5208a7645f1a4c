"""Reads real libraries and wheels, smallest first. The status is 1 after a crash, a hang or a byte that is left out.

python benchmarks/real_code.py --log FILE [--system] [--wheels] [PATH...]

Each built file gets a process of its own, which opens all its code, puts every executable byte in a class, decodes all
CPU code, asks every fact of a seeded sample of functions, and compares another sample with a disassembler. The log has
a line for each file; one that is already there is not read again, so a run can be stopped and taken up later.
"""

import argparse
import json
import os
import random
import signal
import sys
import tempfile
import time
import traceback
import zipfile
from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path

from harness import wheel_of
from real_code_peers import Tally, compare_cubin, compare_native

from subfloor.arch.aarch64 import AARCH64
from subfloor.arch.x86 import X86
from subfloor.facts.selection import Selector
from subfloor.facts.vocabulary import FACTS
from subfloor.formats.image import merged
from subfloor.formats.macho import slices
from subfloor.loading import built_files
from subfloor.loading.containers import reader_for
from subfloor.loading.native import NativeUnit
from subfloor.loading.nvidia import CubinUnit
from subfloor.model.errors import SubfloorError, Unknown
from subfloor.model.instruction import UNDECODED
from subfloor.model.program import Program, Unread
from subfloor.model.target import Target

WHEELS = {
    "x86_64": "bitsandbytes==0.50.2 ctranslate2==4.6.0 faiss-cpu==1.14.2 lxml==6.2.1 numpy==2.4.6 onnxruntime==1.32.0 "
    "opencv-python-headless==5.1.0.95 orjson==3.13.0 pandas==3.1.2 pillow==13.0.0 polars-runtime-32==2.2.0 "
    "pyarrow==27.0.0 scikit-learn==1.9.1 scipy==1.17.1 tokenizers==1.0.0",
    "manylinux_2_34_x86_64": "cryptography==51.0.1",
    "musllinux_1_2_x86_64": "zstandard==0.26.0",
    "aarch64": "numpy==2.4.6 orjson==3.13.0 pillow==13.0.0",
    "macosx_14_0_arm64": "numpy==2.4.6 pillow==13.0.0 pydantic-core==2.50.5",
    "macosx_10_13_x86_64": "pyyaml==6.0.3",
    "macosx_10_15_universal2": "regex==2026.12.23",
    "win_amd64": "numpy==2.4.6 pillow==13.0.0 pydantic-core==2.50.5",
    "win_arm64": "msgpack==1.2.4",
}
_ARGUMENTS = {"count": "*mul*", "uses": "*add*", "calls_to": "memcpy", "inlined": "memcpy"}
_FAULTS = ("crashes", "hangs", "bytes left out")


def system_libraries() -> Iterator[Path]:
    seen = set()
    for root in ("/usr", "/lib", "/opt"):
        for folder, _, names in os.walk(root):
            for path in (Path(folder, name) for name in sorted(names) if name.endswith(".so") or ".so." in name):
                if path.is_symlink() or (status := path.stat()).st_ino in seen or not os.access(path, os.R_OK):
                    continue
                seen.add(status.st_ino)
                with path.open("rb") as file:
                    if file.read(4) == b"\x7fELF":
                        yield path


def account(unit: NativeUnit, tally: Tally) -> None:
    """Works from the segments down, so that it does not share the mistakes of what divided them into functions."""
    counts, image = tally.counts, unit.image
    code = merged(part for function in unit.functions for part in function.parts)
    data = [*image.data_in_code, *(range(s.address, s.address + s.size) for s in image.symbols if s.is_data)]
    known = merged([*code, *data])
    for segment in (segment for segment in image.segments if segment.executable):
        counts["executable bytes"] += len(segment.data)
        if segment.stubs:
            counts["bytes of stubs"] += len(segment.data)
            continue
        in_code, in_known = (
            [range(max(p.start, segment.address), min(p.stop, segment.end)) for p in parts] for parts in (code, known)
        )
        counts["bytes in functions"] += sum(map(len, in_code))
        counts["bytes of data"] += sum(map(len, in_known)) - sum(map(len, in_code))
        at = segment.address
        for part in [*filter(None, in_known), range(segment.end, segment.end)]:
            is_filler = unit.decoder.padding.fullmatch(image.read(at, part.start - at))
            counts["bytes of filler" if is_filler else "bytes left out"] += part.start - at
            if not is_filler and len(tally.notes) < 3:
                tally.notes.append(f"left out: {part.start - at} bytes at {at:#x}")
            at = part.stop
    for function in unit.functions:
        try:
            is_read = UNDECODED not in unit.census(function)
        except Unknown:
            is_read = False
        if not is_read:
            counts["functions that do not decode"] += 1
            counts["bytes in those"] += function.size
            if counts["functions that do not decode"] <= 2:
                tally.notes.append(f"does not decode: {function.symbol}, {function.size} bytes at {function.entry:#x}")


def ask(unit, functions: list, tally: Tally) -> None:
    for (scope,) in Selector(Program(unit.origin, (unit,))).scopes(functions, None):
        tally.counts["functions asked"] += 1
        for name, fact in FACTS.items():
            if fact.applies_to(scope):
                seen = fact.observe(scope, *([_ARGUMENTS.get(name, fact.argument.example)] if fact.argument else []))
                seen.instructions  # noqa: B018  (Evidence is found only on demand.)
                tally.counts[f"asked {name}"] += 1
                tally.counts[f"unknown {name}"] += seen.value is None
                if name in ("loops", "abi_ok") and (seen.value is None or seen.value is False):
                    tally.notes.append(f"{name} {seen.value}: {scope.function.symbol[:80]}: {seen.summary}")


def survey(found: list, copies: list[str], chance: random.Random, sample: int, tally: Tally) -> None:
    pieces = [item for item in found if not isinstance(item, Unread)]
    for item in found:
        if isinstance(item, Unread):
            tally.counts["parts reported as unread"] += 1
            tally.notes.append(f"unread: {item.reason}")
    on_gpu = [piece for piece in pieces if piece.target.is_gpu and not piece.target.is_virtual]
    chosen = chance.choice(on_gpu) if on_gpu else None
    for piece in (piece for piece in pieces if not piece.target.is_virtual):
        unit = piece.open(piece.target)
        tally.counts["GPU functions" if piece.target.is_gpu else "CPU functions"] += len(unit.functions)
        functions = chance.sample(list(unit.functions), min(sample, len(unit.functions)))
        if isinstance(unit, CubinUnit):
            executable = sum(section.size for section in unit.cubin.elf.sections if section.flags & 4)
            tally.counts["bytes of SASS"] += executable
            tally.counts["bytes left out"] += executable - sum(function.size for function in unit.functions)
        if not piece.target.is_gpu:
            account(unit, tally)
            ask(unit, functions, tally)
            copy = copies.pop(0) if copies else None
            if copy and functions and type(unit.image).__name__ in ("ElfLinked", "MachLinked", "Pe"):
                compare_native(unit, copy, chance, tally)
        elif piece is chosen and functions:
            ask(unit, functions, tally)
            if isinstance(unit, CubinUnit) and unit.target.capability >= 75:
                compare_cubin(unit, functions, tally)


def _too_long(number: int, frame: object) -> None:
    raise TimeoutError


def apart(name: str, found: list, copies: list[str], arguments: argparse.Namespace) -> Tally:
    """The limit is of CPU time, so that a busy machine is not taken for a hang; a wait is cut at ten times as much."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        tally = Tally(Counter(files=1), [])
        signal.signal(signal.SIGPROF, _too_long)
        signal.setitimer(signal.ITIMER_PROF, arguments.limit)
        signal.alarm(10 * arguments.limit)
        try:
            survey(found, copies, random.Random(f"{arguments.seed} {Path(name).name}"), arguments.sample, tally)
        except SubfloorError as error:
            tally.counts["refused"] += 1
            tally.notes.append(f"refused: {error}")
        except BaseException as error:
            tally.counts["hangs" if isinstance(error, TimeoutError) else "crashes"] += 1
            tally.notes.append(traceback.format_exc(-6))
        tally.counts["CPU seconds"] = round(time.process_time(), 2)
        with open(writer, "w") as pipe:
            json.dump(tally, pipe)
        os._exit(0)
    os.close(writer)
    with open(reader) as pipe:
        text = pipe.read()
    status = os.waitpid(child, 0)[1]
    return Tally(*json.loads(text)) if text else Tally(Counter(files=1, crashes=1), [f"ended with status {status}"])


def _copies(data: bytes, folder: str) -> list[str]:
    """The file as the disassemblers take it: on disk, and one processor at a time."""
    parts = list(slices(memoryview(data))) if data.startswith(b"\xca\xfe\xba") else [data]
    for number, part in enumerate(parts):
        Path(folder, str(number)).write_bytes(part)
    return [os.path.join(folder, str(number)) for number in range(len(parts))]


def read(path: Path, done: set[str], arguments: argparse.Namespace) -> Iterator[tuple[str, Tally]]:
    if not zipfile.is_zipfile(path) or path.suffix != ".whl":
        yield str(path), apart(str(path), built_files(str(path))[0].found, [str(path)], arguments)
        return
    with zipfile.ZipFile(path) as wheel, tempfile.TemporaryDirectory() as folder:
        for file in built_files(str(path)):
            if (name := f"{path.name}/{file.name}") not in done:
                data = wheel.read(file.name) if file.name in wheel.namelist() else b""
                copies = _copies(data, folder) if reader_for(memoryview(data)) else []
                yield name, apart(name, file.found, copies, arguments)
    yield str(path), Tally(Counter(wheels=1), [])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="*", type=Path, help="libraries and wheels")
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--system", action="store_true", help="add every shared library under /usr, /lib and /opt")
    parser.add_argument("--wheels", action="store_true", help="add the pinned wheels, a download of about 500 MB")
    parser.add_argument("--sample", type=int, default=3, help="functions of each file that are asked every fact")
    parser.add_argument("--limit", type=int, default=120, help="CPU seconds for one file")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    paths = [*arguments.paths, *(system_libraries() if arguments.system else ())]
    if arguments.wheels:
        paths += [wheel_of(pin, platform) for platform, pins in WHEELS.items() for pin in pins.split()]
    for family in (X86, AARCH64):  # Once here, and not in every child.
        Target.any(family).decoder().mnemonics()
    for module in ("elf.linked", "macho.linked", "pe.linked", "dwarf.reader"):
        import_module(f"subfloor.formats.{module}")
    with arguments.log.open("a+") as log:
        log.seek(0)
        results = {name: Tally(counts, notes) for name, counts, notes in map(json.loads, log)}
        for path in sorted(paths, key=lambda path: path.stat().st_size):
            for name, tally in () if str(path) in results else read(path, set(results), arguments):
                results[name] = tally
                print(json.dumps([name, *tally]), file=log, flush=True)
    totals = Counter()
    for name, tally in results.items():
        totals.update(tally.counts)
        if any(map(tally.counts.get, _FAULTS)):
            print(name, *tally.notes, sep="\n  ")
    for name, count in sorted(totals.items()):
        print(f"{name:<40}{count:>16,.0f}")
    sys.exit(any(totals[fault] for fault in _FAULTS))


if __name__ == "__main__":
    main()
