"""Recognising a built file by its content, and finding the code in it and in whatever it contains."""

import re
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial
from typing import TYPE_CHECKING, NamedTuple

from subfloor.formats import archive, elf, fatbin
from subfloor.formats.binary import parsing
from subfloor.formats.elf import Elf, ForeignError
from subfloor.formats.elf_relocations import MACHINES
from subfloor.formats.image import Image
from subfloor.model.errors import DamagedError, SubfloorError
from subfloor.model.program import Unit, Unread
from subfloor.model.target import PTX, Target

if TYPE_CHECKING:
    from subfloor.loading.nvidia import PtxUnit

MAX_NESTING = 4
_LINK_TIME = (
    "it was built for link-time optimisation and holds no machine code yet; "
    "read the linked file, or build with -fno-lto or -ffat-lto-objects"
)
_FATBIN_SECTIONS = (".nv_fatbin", "__nv_relfatbin", ".nv_fatb", "__nv_rel")  # PE keeps eight letters of a name.
_BUNDLE_SECTIONS = (".hip_fatbin", ".hip_fat")
_BUNDLE, _PACKED_BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__", b"CCOB"
_SPIRV = b"\x03\x02\x23\x07"
_INTEL_GPU = "Intel GPU"


class Piece(NamedTuple):
    """Code for one target. It is unpacked and read only if it is asked for."""

    target: Target
    where: str
    size: int
    open: Callable[[Target], Unit]


class Blob(NamedTuple):
    data: memoryview
    where: str
    path: str | None = None  # Only for a file on disk.
    depth: int = 0
    ptx: bytes = b""  # What a cubin was just assembled from.
    ptx_path: str = ""

    def inside(self, data: memoryview, where: str) -> "Blob":
        if self.depth >= MAX_NESTING:
            raise DamagedError(f"{where} is nested more than {MAX_NESTING} containers deep. Unpack it first.")
        return Blob(data, where, depth=self.depth + 1)


Found = Iterator[Piece | Unread]


def _native(make: Callable[[], Image], where: str, target: Target) -> Unit:
    from subfloor.loading.native import NativeUnit

    with parsing(where):
        return NativeUnit(make(), where, target)


def _ptx(content: Callable[[], memoryview], where: str, target: Target | None = None) -> "PtxUnit":
    from subfloor.loading.nvidia import PtxUnit

    unit = PtxUnit(bytes(content()).decode(errors="replace"), where)
    unit.target = target or unit.target
    return unit


def _cubin(
    content: Callable[[], memoryview], blob: Blob, beside: Callable[[], Iterable["PtxUnit"]], target: Target
) -> Unit:
    from subfloor.formats.cubin import Cubin
    from subfloor.loading.nvidia import CubinUnit

    with parsing(blob.where):
        return CubinUnit(Cubin(Elf(content(), blob.where), blob.ptx_path), blob.where, target, beside)


def _read_elf(blob: Blob) -> Found:
    file = Elf(blob.data, blob.where)
    if file.machine == elf.EM_CUDA:
        from subfloor.formats.cubin import Cubin

        def beside() -> list["PtxUnit"]:
            return [_ptx(lambda: memoryview(blob.ptx), blob.where)] if blob.ptx else []

        yield Piece(Cubin(file).target, blob.where, len(blob.data), partial(_cubin, lambda: blob.data, blob, beside))
        return
    if file.machine == elf.EM_AMDGPU:
        from subfloor.loading import amd

        yield from amd.read_code_object(blob)
        return
    if file.machine not in MACHINES:
        yield _foreign(blob, elf.foreign(blob.where, file.machine))
    elif file.section(".gnu.lto_.opts") and not any(s.size for s in file.sections if s.flags & elf.SHF_EXECUTE):
        yield Unread(blob.where, len(blob.data), _LINK_TIME)
    else:
        target = MACHINES[file.machine].target
        yield Piece(
            target,
            blob.where,
            len(blob.data),
            partial(_native, partial(_elf_image, file, target, blob.path), blob.where),
        )
    for section in file.sections:
        if section.flags & elf.SHF_ALLOC and not section.flags & elf.SHF_EXECUTE:
            yield from _gpu_code(blob, section.name, file.content(section))
    if not file.sections:
        yield from _gpu_code(blob, "", blob.data)


def _elf_image(file: Elf, target: Target, path: str | None) -> Image:
    if file.kind == elf.RELOCATABLE:
        from subfloor.formats.elf_object import ElfObject

        return ElfObject(file, target)
    from subfloor.formats.elf_linked import ElfLinked

    return ElfLinked(file, target, path)


def _foreign(blob: Blob, error: ForeignError) -> Unread:
    reason = f"it is code for {error.processor}, which subfloor does not read"
    return Unread(blob.where, len(blob.data), reason, Target(error.processor, error.processor))


def _gpu_code(blob: Blob, section: str, data: memoryview) -> Found:
    """Of any vendor, in one section of a host file's data."""
    if section.startswith("__CLANG_") and data and ("-spir" in section or data[:4] == _SPIRV):
        reason = "it is code for Intel GPUs (SPIR-V, or built from it), which subfloor does not read"
        yield Unread(f"{blob.where}: {section}", len(data), reason, Target(_INTEL_GPU, "spir64"))
        return
    yield from embedded(blob, data, must_be_sound=section in _FATBIN_SECTIONS)
    if section in _BUNDLE_SECTIONS or (
        section not in _FATBIN_SECTIONS and any(re.search(magic, data) for magic in (_BUNDLE, _PACKED_BUNDLE))
    ):
        from subfloor.loading import amd

        yield from amd.embedded(blob, data, must_be_sound=section in _BUNDLE_SECTIONS)


def _read_bundle(blob: Blob) -> Found:
    from subfloor.loading import amd

    yield from amd.read_bundle(blob)


def embedded(blob: Blob, data: memoryview, must_be_sound: bool) -> Found:
    """NVIDIA's code in a host file's data."""
    at = 0
    while found := re.compile(re.escape(fatbin.MAGIC)).search(data, at):
        at = found.end()
        try:
            pieces = list(_read_fatbin(blob.inside(data[found.start() :], blob.where), every=False))
            at = found.start() + fatbin.length(data[found.start() :], blob.where)
            yield from pieces
        except DamagedError:
            if must_be_sound:
                yield Unread(blob.where, len(data) - at, "a fat binary in it is cut off or corrupt")
    if must_be_sound and data and not at:
        yield Unread(blob.where, len(data), "its section of GPU code is in no known format")


def _read_fatbin(blob: Blob, every: bool = True) -> Found:
    entries = list(fatbin.entries(blob.data, blob.where))

    @cache
    def beside() -> list["PtxUnit"]:
        return [_ptx(partial(e.content, blob.where), blob.where) for e in entries if e.target.family == PTX]

    for entry in entries:
        content = partial(entry.content, blob.where)
        if not entry.is_code:
            if not any(other.is_code for other in entries):
                yield Unread(blob.where, entry.size, _LINK_TIME, entry.target)
        elif entry.target.family == PTX:
            yield Piece(entry.target, blob.where, entry.size, partial(_ptx, content, blob.where))
        else:
            yield Piece(entry.target, blob.where, entry.size, partial(_cubin, content, blob, beside))
    if every:
        yield from embedded(blob, blob.data[fatbin.length(blob.data, blob.where) :], must_be_sound=False)


def _read_archive(blob: Blob) -> Found:
    for name, content in archive.members(blob.data, blob.where):
        member = blob.inside(content, f"{blob.where}({name})")
        try:
            if reader_for(content):
                yield from pieces(member)
            elif name.endswith((".o", ".obj")):
                yield Unread(member.where, len(content), "it is in no format that subfloor reads")
        except SubfloorError as error:
            yield Unread(member.where, len(content), str(error))


def _read_ptx(blob: Blob) -> Found:
    unit = _ptx(lambda: blob.data, blob.where)
    yield Piece(unit.target, blob.where, len(blob.data), lambda target: unit)


def _read_bitcode(blob: Blob) -> Found:
    yield Unread(blob.where, len(blob.data), _LINK_TIME)


_READERS: tuple[tuple[bytes | tuple[bytes, ...], Callable[[Blob], Found]], ...] = (
    (elf.MAGIC, _read_elf),
    (fatbin.MAGIC, _read_fatbin),
    ((_BUNDLE, _PACKED_BUNDLE), _read_bundle),
    ((archive.MAGIC, archive.THIN_MAGIC), _read_archive),
    ((b"BC\xc0\xde", b"\xde\xc0\x17\x0b"), _read_bitcode),
)


def reader_for(data: memoryview) -> Callable[[Blob], Found] | None:
    start = bytes(data[:32])
    return next((reader for magic, reader in _READERS if start.startswith(magic)), None)


def pieces(blob: Blob) -> Found:
    """What no reader knows is taken for PTX, the one form of code that is text."""
    try:
        with parsing(blob.where):
            yield from (reader_for(blob.data) or _read_ptx)(blob)
    except ForeignError as error:
        yield _foreign(blob, error)
