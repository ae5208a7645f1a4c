"""Plants regressions in the hot loops of lz4 and zlib-ng, times each, and asks the lock for its cause.

usage: lock_planted.py LZ4_REPOSITORY ZLIB_NG_REPOSITORY
Timings and objects are kept for the next run.
"""

import argparse
import json
import random
import shutil
import statistics
import subprocess
from collections import Counter
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from lock_projects import LZ4, ZLIB_NG, Checkout

HERE = Path(__file__).resolve().parent / "planted"
COMMITS = {"lz4": "d9c01a3d", "zlib-ng": "94aacd8b"}
SLOWER = 1.1
_PAIRS = 15  # Of runs, one right after the other, so that both meet the same load.
_ZLIB_NG_FILES = (
    "adler32.c",
    "crc32.c",
    "deflate*.c",
    "infl*.c",
    "inft*.c",
    "insert*.c",
    "trees.c",
    "uncompr.c",
    "zutil.c",
)


class Site(NamedTuple):
    project: str
    work: str
    built: str
    edited: str
    before: str  # The statement goes on a line of its own before this text.
    value: str


class Kind(NamedTuple):
    statement: str
    cause: str  # A part of the expectation that names it.


_ADLER, _CRC = "arch/generic/adler32_c.c", "arch/generic/crc32_braid_c.c"
SITES = {
    "adler32": Site("zlib-ng", "adler32", _ADLER, _ADLER, "buf += 8;", "adler"),
    "crc32": Site("zlib-ng", "crc32", _CRC, _CRC, "word0 = crc0 ^ words[0];", "crc0"),
    "insert": Site("zlib-ng", "4", "insert_string.c", "insert_string_tpl.h", "Pos head = s->head[hm];", "hm"),
    "match": Site(
        "zlib-ng", "6", "arch/generic/compare256_c.c", "match_tpl.h", "if (cur_match >= strstart)", "cur_match"
    ),
    "inflate": Site("zlib-ng", "unpack", "arch/generic/chunkset_c.c", "inffast_tpl.h", "op = here->op;", "hold"),
    "fast": Site(
        "zlib-ng", "2", "deflate_fast.c", "deflate_fast.c", "dist = (int64_t)s->strstart - hash_head;", "hash_head"
    ),
    "quick": Site(
        "zlib-ng", "1", "deflate_quick.c", "deflate_quick.c", "dist = (int64_t)s->strstart - hash_head;", "hash_head"
    ),
    "block": Site("zlib-ng", "huffman", "trees.c", "trees.c", "if (dist == 0) {\n                zng_emit_lit", "lc"),
    "huffman": Site("zlib-ng", "huffman", "deflate_huff.c", "deflate_huff.c", "s->lookahead--;", "s->strstart"),
    "xxhash": Site("lz4", "hash", "lib/xxhash.c", "lib/xxhash.c", "v2 = XXH32_round(v2, XXH_get32bits(p));", "v1"),
    "search": Site("lz4", "pack", "hot.c", "lib/lz4.c", "forwardH = LZ4_hashPosition(forwardIp, tableType);", "h"),
    "decode": Site("lz4", "unpack", "hot.c", "lib/lz4.c", "length = token >> ML_BITS;", "token"),
}
_REGISTERS = ", ".join(
    f'"{name}"'
    for name in ["rax", "rbx", "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "r12", "r13", "r14", "r15"]
)
KINDS = {
    "divide": Kind("planted_total = (planted_total + (unsigned)(VALUE)) % planted_size;", "divide"),
    "atomic": Kind("__atomic_fetch_add(&planted_total, 1, __ATOMIC_RELAXED);", "atomic"),
    "fence": Kind("__sync_synchronize();", "fence"),
    "call": Kind("planted_note(VALUE);", "calls no new"),
    "x87": Kind("planted_sum += (int)(VALUE);", "x87"),
    "spill": Kind(f'__asm__ volatile("" ::: {_REGISTERS});', "spill"),
    "chain": Kind("planted_total = ((planted_total ^ (VALUE)) * 2654435761u >> 7) * 2246822519u;", "cost"),
    "counter": Kind("planted_count++;", "cost"),
}


class Bench:
    def __init__(self, checkout: Checkout) -> None:
        self.checkout, tree = checkout, checkout.tree
        checkout.move_to(COMMITS[checkout.project.name])
        (tree / "hot.c").write_text((HERE / "lz4.c").read_text())
        for name in ("planted.h", "driver.c"):
            shutil.copy(HERE / name, tree)
        self._text = checkout.home / "text"
        self._text.write_bytes(b"".join(path.read_bytes() for path in sorted(tree.glob("**/*.[ch]")))[: 1 << 18])
        globs = ("hot.c", "lib/xxhash.c") if checkout.project is LZ4 else (*_ZLIB_NG_FILES, "arch/generic/*.c")
        names = [str(path.relative_to(tree)) for glob in globs for path in sorted(tree.glob(glob))]
        self.objects = {name: self._built(name) for name in (*names, "driver.c")}
        self._plain = self._linked("plain", self.objects)

    def _built(self, name: str) -> Path:
        built = self.checkout.built(name, "-include", "planted.h", *["-fwhole-program"] * (name == "hot.c"))
        assert built, f"{name} does not compile"
        return built

    def _linked(self, name: str, objects: dict[str, Path]) -> Path:
        subprocess.run(["gcc", *objects.values(), "-o", self.checkout.home / name], check=True)
        return self.checkout.home / name

    def _slowdown(self, site: Site, planted: Path) -> float:
        kept = planted.with_suffix(".slowdown")
        if not kept.exists():
            programs = [self._plain, self._linked("planted", {**self.objects, site.built: planted})] * _PAIRS
            times = [float(subprocess.check_output([program, site.work, self._text])) for program in programs]
            kept.write_text(str(statistics.median(b / a for a, b in zip(times[::2], times[1::2], strict=True))))
        return float(kept.read_text())

    def tried(self, site: Site, kind: Kind) -> tuple[float, list[dict[str, Any]]]:
        """How much slower it is, and if that counts, the reports without and with --strict."""
        path, statement = self.checkout.tree / site.edited, kind.statement.replace("VALUE", site.value)
        text = path.read_text()
        assert site.before in text, site
        lock = self.checkout.locked(self.objects[site.built])
        try:
            path.write_text(text.replace(site.before, f"{statement}\n{site.before}"))
            planted = self._built(site.built)
            slowdown = self._slowdown(site, planted)
            ways = ([], ["--strict"]) if slowdown >= SLOWER else ()
            return slowdown, [json.loads(self.checkout.checked(lock, planted, "--json", *way).out) for way in ways]
        finally:
            path.write_text(text)


def verdict_of(report: dict[str, Any], kind: Kind) -> str:
    if not report["causes"] or (first := report["results"][report["causes"][0]["shown"][0]])["verdict"] != "fails":
        return "missed"
    lines = [cited["source"] or "" for evidence in first["evidence"] for cited in evidence["instructions"]]
    # A cost is not yet a cause: the entry must also show the planted line.
    is_named = kind.cause in first["expectation"] and (kind.cause != "cost" or any("planted" in line for line in lines))
    return "named" if is_named else "failed"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("repositories", nargs=2)
    parser.add_argument("--count", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--skip", type=int, default=0, help="the plans that an earlier run has printed")
    arguments = parser.parse_args()
    pairs = zip((LZ4, ZLIB_NG), arguments.repositories, strict=True)
    benches = {project.name: Bench(Checkout(project, repository, "planted")) for project, repository in pairs}
    plans = list(product(SITES, KINDS))
    random.Random(arguments.seed).shuffle(plans)
    tallies = Counter[str](), Counter[str]()
    for site, kind in plans[arguments.skip :]:
        slowdown, reports = benches[SITES[site].project].tried(SITES[site], KINDS[kind])
        verdicts = [verdict_of(report, KINDS[kind]) for report in reports]
        print(f"{site:<8} {kind:<8} {slowdown:6.2f}x  {'  '.join(verdicts)}", flush=True)
        for result in reports[0]["results"] if verdicts and verdicts[0] != "named" else ():
            if result["verdict"] != "holds":
                print(f"    line {result['line']} {result['verdict']}: {result['expectation']}")
        for tally, verdict in zip(tallies, verdicts, strict=False):
            tally[verdict] += 1
        if tallies[0].total() == arguments.count:
            break
    print(f"default: {dict(tallies[0])}\n--strict: {dict(tallies[1])}")


if __name__ == "__main__":
    main()
