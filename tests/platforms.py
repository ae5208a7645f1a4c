"""What the tests of macOS and Windows files have in common: a cross linker, a source, and the checks on both."""

import contextlib
import os
import random
import sys

from support import assert_holds, tool

from subfloor.formats.image import merged
from subfloor.loading import contents
from subfloor.model.errors import SubfloorError
from subfloor.model.instruction import UNDECODED

SCALE = int(os.environ.get("SUBFLOOR_FUZZ", "1"))
SOURCE = """
#ifdef _WIN32
#define PUBLIC __declspec(dllexport)
#else
#define PUBLIC
#endif
int puts(const char *);
_Noreturn void abort(void);
volatile int seen;
PUBLIC void scale(float *restrict a, const float *restrict b, int n) {
    for (int i = 0; i < n; i++) a[i] = 3 * b[i];
}
PUBLIC int straight(int a, int b) { return a * b + 1; }
__attribute__((noinline)) static int hidden(const int *p) {
    int n = 0;
    while (*p) p += *p, n++;
    return n;
}
PUBLIC int outer(const int *p) { return hidden(p) + 1; }
PUBLIC int greet(const char *name) {
    if (!name) abort();
    return puts(name) + 1;
}
PUBLIC int forward(const char *name) { return puts(name); }
PUBLIC int pick(int k, const int *p) {
    switch (k) {
        case 0: return p[3] * 7;
        case 1: seen = 1; return 4;
        case 2: return p[1] / p[2];
        case 3: return p[0] ^ seen;
        case 4: return p[5] - 9;
        case 5: while (*p) p += *p; return p[1];
    }
    return 0;
}
PUBLIC int (*const table[])(int, int) = {straight};
PUBLIC __attribute__((constructor)) void set_up(void) { seen = 7; }
"""
EXPECTED = {
    "scale": "vectorized and vector_bits == 128 and calls == 0",
    "straight": "loops == 0 and calls == 0 and branches == 0 and instructions < 8",
    "outer": "loops == 0 and calls == 1",
    "greet": "calls == 2 and calls_to('puts') and calls_to('abort') and not calls_to('malloc')",
    "forward": "calls == 1 and calls_to('puts')",
    "pick": "loops == 1 and calls == 0 and not vectorized",
}


def link(folder, target: str, *arguments) -> None:
    tool(sys.executable, "-m", "ziglang", "cc", "-target", target, "-O2", "-rtlib=none", *arguments, cwd=folder)


def compile_object(folder, target: str, *arguments) -> None:
    tool(sys.executable, "-m", "ziglang", "clang", "-target", target, "-O2", "-c", *arguments, cwd=folder)


def unit_of(path):
    (piece,) = contents(str(path))
    return piece.open(piece.target)


def entry_of(unit, name: str) -> int:
    return next(function.entry for function in unit.functions if name in function.symbols)


def assert_facts(cli, path) -> None:
    for name, expectation in EXPECTED.items():
        assert_holds(cli("check", path, "-f", name, "-e", expectation))


def assert_accounted_for(unit) -> None:
    """Every byte of code is in a function that decodes, or is filler, a stub or known data."""
    assert [function.symbol for function in unit.functions if UNDECODED in unit.census(function)] == []
    covered = merged([*(part for function in unit.functions for part in function.parts), *unit.image.data_in_code])
    for segment in unit.image.segments:
        at = segment.address
        for part in [*covered, range(segment.end, segment.end)] if segment.executable and not segment.stubs else ():
            assert unit.decoder.padding.fullmatch(unit.image.read(at, max(min(part.start, segment.end) - at, 0)))
            at = max(at, part.stop)


def assert_survives_damage(cli, folder, data: bytes, trials: int, *selection) -> None:
    """Files have long runs of zeros, so only bytes near something else are spoilt."""
    used = [at for at in range(len(data)) if any(data[max(at - 3, 0) : at + 1])]
    for trial in range(trials * SCALE):
        rng, spoilt = random.Random(trial), bytearray(data)
        for at in rng.choices(rng.choice([used, used[:600], used[-600:]]), k=rng.choice([1, 1, 2, 8])):
            spoilt[at] = rng.choice([0, 0xFF, 0x80, rng.randrange(256), spoilt[at] ^ 1 << rng.randrange(8)])
        path = folder / f"spoilt-{trial}"
        path.write_bytes(spoilt)
        outcome = cli("inspect", path, "--asm", *selection)
        assert outcome.status in (0, 2, 3), path
        assert outcome.err if outcome.status == 2 else outcome.out, path
        with contextlib.suppress(SubfloorError):
            for image in (piece.image() for piece in contents(str(path)) if getattr(piece, "image", None)):
                _ = image.initialisers, image.needed, image.soname, image.executable_stack
        path.unlink()


def assert_cut_off_never_passes(cli, folder, data: bytes) -> None:
    for length in [*range(0, 72, 8), *random.Random(0).sample(range(len(data) - 8), 20 * SCALE)]:
        (folder / "cut").write_bytes(data[:length])
        assert cli("check", "cut", "-e", "instructions >= 0").status in (2, 3), length
