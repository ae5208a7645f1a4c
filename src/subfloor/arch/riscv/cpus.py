"""The extensions of RISC-V profiles, cores and ISA strings. Only those that bring instructions are listed."""

import re
from collections.abc import Collection, Iterable

from subfloor.model.cpus import Cpus, inherited

_GENERAL = "i m a f d zicsr zifencei"
_ROWS = (
    ("riscv64", "", f"{_GENERAL} c"),
    ("rv64gc", "riscv64", ""),
    ("rva20u64", "rv64gc", ""),
    ("rv64gcv", "rv64gc", "v"),
    ("rva22u64", "rva20u64", "zba zbb zbs zfhmin zicbom zicbop zicboz zihintpause"),
    ("rva23u64", "rva22u64", "v zawrs zcb zcmop zfa zicond zihintntl zimop zvbb zvfhmin zvkb"),
    ("sifive-u74", "rv64gc", ""),
    ("sifive-p550", "rv64gc", "zba zbb"),
    ("sifive-p670", "rva22u64", "v zihintntl zvbb zvbc zvkb zvkg zvkned zvknha zvksed zvksh"),
    ("spacemit-x60", "rva22u64", "v zbc zfh zicond zvfh zvfhmin"),
)
_IMPLIED = {
    "g": _GENERAL, "b": "zba zbb zbs", "d": "f", "f": "zicsr", "v": "d", "zfa": "f", "zfh": "zfhmin", "zfhmin": "f",
    "zfbfmin": "f", "zvbb": "zvkb", "zvfh": "zvfhmin zfhmin", "zvfbfwma": "zvfbfmin zfbfmin", "zvknhb": "zvknha",
    "zk": "zkn", "zkn": "zbkb zbkc zbkx zknd zkne zknh", "zks": "zbkb zbkc zbkx zksed zksh",
    "zvkn": "zvkb zvkned zvknhb", "zvknc": "zvkn zvbc", "zvkng": "zvkn zvkg",
    "zvks": "zvkb zvksed zvksh", "zvksc": "zvks zvbc", "zvksg": "zvks zvkg",
}  # fmt: skip
# An instruction is listed under the whole extension, so a CPU with only a part of one cannot be judged.
_PARTS = {"zmmul": "m", "zaamo": "a", "zalrsc": "a", "zca": "c", "zbkb": "zbb", "zbkc": "zbc", "zve": "v"}
_FURTHER_FEATURES = "h svinval zacas zbkb zbkx zfbfmin zicfilp zknd zkne zknh zksed zksh zvfbfmin zvfbfwma"
_VERSION = r"(?:\d+p\d+|\d+)?"
_ISA = re.compile(
    rf"(?:(rva\d\du64)|rv64((?:[ig]{_VERSION})(?:_?[mafdqcbvh]{_VERSION})*))((?:_?[zsx][a-z\d]+)?(?:_\w+)?)"
)
# gcc knows the profiles only from version 15.
_SPELT_OUT = {"riscv64": "rv64gc", "rva20u64": "rv64gc", "rva22u64": "rv64gc_zicbom_zicbop_zicboz_zba_zbb_zbs_zfhmin"}
_OLD_GCC = " gcc vectorizes for RISC-V only from version 14 on."


def _with_implied(names: Iterable[str]) -> set[str]:
    return {found for name in names for found in (name, *_with_implied(_IMPLIED.get(name, "").split()))}


class _Cpus(Cpus):
    table = inherited(_ROWS)

    def features_of(self, name: str) -> frozenset[str] | None:
        found = _ISA.fullmatch(name)
        if name in self.table or not found or (found[1] and found[1] not in self.table):
            return self.table.get(name)
        letters = re.sub(r"\d+p\d+|[\d_]", "", found[2] or "")
        words = (re.sub(r"\d+p\d+$", "", word) for word in found[3].split("_") if word)
        features = _with_implied([*letters, *words]).union(self.table.get(found[1], ()))
        wholes = {whole for part, whole in _PARTS.items() if any(name.startswith(part) for name in features)}
        return frozenset(features) if wholes <= features else None

    def is_level(self, name: str) -> bool:
        return name.startswith(("riscv", "rv"))

    def feature_name(self, text: str) -> str:
        name = text.strip().lower().removeprefix("+")
        return {"rvv": "v", "rvc": "c"}.get(name, name)

    def all_features(self) -> set[str]:
        return super().all_features().union(_FURTHER_FEATURES.split()) - {"i"}

    def lack_of_vectors(self, name: str, producer: str) -> str:
        gcc, features = re.match(r"GNU \S+ (\d+)", producer), self.features_of(name)
        is_old = bool(gcc and int(gcc[1]) < 14)
        if features is not None and "v" not in features:
            return f"{name} has no vector instructions. rv64gcv has them.{_OLD_GCC * is_old}"
        return _OLD_GCC.strip() * is_old

    def vector_bits(self, features: Collection[str]) -> int:
        return 128 * ("v" in features)

    def cc_flags(self, name: str) -> list[str]:
        convention = ["-mabi=lp64"] * ("d" not in (self.features_of(name) or self.baseline))
        return [f"-march={_SPELT_OUT.get(name, name)}" if self.is_level(name) else f"-mcpu={name}", *convention]

    def rust_flags(self, name: str) -> list[str]:
        if not self.is_level(name):
            return [f"-Ctarget-cpu={name}"]
        added = (self.features_of(name) or self.baseline) - self.baseline
        return [f"-Ctarget-feature=+{feature}" for feature in sorted(added)]

    def rust_machine(self, machine: str) -> str:
        return f"{machine}gc"


CPUS = _Cpus()
