"""All that the rest of subfloor may know of an instruction set. Each one fills this in, in `arch/NAME/`."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol

from subfloor.model.cpus import Cpus
from subfloor.model.errors import Unknown
from subfloor.model.instruction import Convention, Form, Instruction, Unplaced
from subfloor.model.linear import Linear
from subfloor.model.linking import Linking

if TYPE_CHECKING:
    from subfloor.model.costs import Costs
    from subfloor.model.probes import Probes
    from subfloor.model.reference import Reference
    from subfloor.model.syntax import Syntax


class Decoder(Protocol):
    """What an instruction set that lives in native images provides."""

    conventions: Mapping[str, Convention]
    syntax: "Syntax"
    padding: re.Pattern[bytes]  # Matches any run of filler between functions.

    def decode(self, code: bytes, address: int, syntax: str = "intel") -> list[Instruction]: ...

    def census(self, code: bytes) -> Mapping[Form, int]: ...

    def find(self, code: bytes, address: int, wanted: Callable[[Form], bool], limit: int) -> list[Instruction]: ...

    def transfers(self, code: bytes, address: int) -> Iterator[Instruction]:
        """Only the jumps, calls and returns, with no more than their flow and targets: much quicker than `decode`."""

    def mnemonics(self) -> frozenset[str] | None: ...


class Assembly(NamedTuple):
    """How people write it."""

    signs: str = ""  # A pattern that gives away source which is meant for it.
    exit: str = ""  # How a program on Linux ends itself.
    hash_comments: bool = False
    has_intel_syntax: bool = False  # Beside AT&T's, and in NASM.


class Limit(NamedTuple):
    """How much of a vector one path lets a store write."""

    at: int  # The index of the instruction that says so.
    number: Linear | None  # In the registers as they are before that. None allows the whole vector.
    size: float  # The bytes that are written for each element.
    elements: Callable[[int], int] = int  # How many that number stands for.
    is_mask: bool = False  # Else it is a count, and the elements are the first ones.


Limits = Mapping[int, Callable[[], Iterable[Limit]]]
"""By its index, each store that may write a part of a vector. It has no limits where the code does not show them."""


class Gpus(NamedTuple):
    vendor: str
    language: str  # Whose intrinsics it has.
    suffix_mark: str  # What comes before each modifier in a mnemonic.
    pattern: str  # Of the names of targets.
    examples: tuple[str, ...]
    runs_on: Callable[[str, str], bool]  # Whether code for the first of the vendor's targets runs on the second.
    chip: Callable[[str], str]  # A target's name without its variant: sm_90 for sm_90a, gfx942 for gfx942:xnack-.
    # Where `runs_on` says no: on what condition, which no file shows, it does after all.
    proviso: Callable[[str, str], str] = lambda code, gpu: ""
    has_tensor: Callable[[str], bool] = lambda chip: False  # Whether it has tensor or matrix cores.
    variants_are_modes: bool = False  # They are settings of one GPU, and not further instructions.
    is_virtual: bool = False  # A driver or an assembler has yet to choose registers and instructions.


def lazy(module: str, name: str = "") -> Callable[[], Any]:
    """A module, or a name in it."""
    return cache(lambda: getattr(import_module(module), name) if name else import_module(module))


def _nothing() -> Any:
    raise Unknown("subfloor does not read this instruction set")


class Arch(NamedTuple):
    """A part that is called is loaded on first use."""

    name: str
    title: str
    machine: str = ""  # What compilers and `uname` call it.
    macro: str = ""  # What a C compiler defines when it builds for it.
    examples: tuple[str, ...] = ()  # CPU targets, for a menu.
    spellings: tuple[str, ...] = ()
    elf_machine: int = 0
    macho_machine: int = 0
    coff_machines: tuple[int, ...] = ()
    assembly: Assembly = Assembly()
    gpus: Gpus | None = None
    decoder: Callable[[], Callable[[str], Decoder]] = _nothing  # It takes the name of a target.
    sample: bytes = b""  # Ordinary code. Reading it sets up the tables that any code will need.
    cpus: Callable[[], Cpus] = Cpus
    probes: Callable[[], type["Probes"]] = lazy("subfloor.model.probes", "Probes")
    linking: Callable[[], Linking] = Linking
    unplaced: Callable[[], Callable[[bytes, int], Unplaced]] | None = None  # It takes code and its address.
    costs: Callable[[], "Costs"] | None = None
    # Where vectors are scalable: a function's code as it works at each length, in bits, that its lifting does not show.
    lengths: Callable[[], Callable[[Sequence[Instruction]], Iterator[tuple[int, list[Instruction]]]]] | None = None
    store_limits: Callable[[], Callable[[Sequence[Instruction]], Limits]] | None = None
    reference: Callable[[], "Reference"] = _nothing  # For `explain`.
    # Where no decoder lists the mnemonics: from a glob, a target and some code's mnemonics, why the glob is a slip.
    pattern_fault: Callable[[], Callable[[str, str, Sequence[str]], str]] | None = None

    def __str__(self) -> str:
        return self.name

    def __hash__(self) -> int:
        return hash(self.name)
