"""An ELF file says where its code is several times over. Where the tables disagree, code would go unread."""

from bisect import bisect_left
from collections.abc import Iterable
from itertools import pairwise

from subfloor.formats import elf
from subfloor.formats.binary import damaged
from subfloor.formats.elf import Elf, ElfSymbol, Section
from subfloor.formats.image import merged

_SHT_PROGBITS = 1
_CODE = elf.SHF_ALLOC | elf.SHF_EXECUTE


def _functions(symbols: Iterable[ElfSymbol]) -> list[ElfSymbol]:
    return [symbol for symbol in symbols if symbol.kind == elf.STT_FUNC and symbol.size and symbol.section > 0]


def _is_stored_code(section: Section) -> bool:
    return section.flags & _CODE == _CODE and section.kind not in (0, elf.SHT_NOBITS) and section.size > 0


def _check_text(file: Elf) -> None:
    """A file of debug information alone keeps no code at all."""
    text = file.section(".text")
    if text and text.size and not _is_stored_code(text) and any(map(_is_stored_code, file.sections)):
        raise damaged(file.where)


def check_object(file: Elf, symbols: Iterable[ElfSymbol]) -> None:
    """No section's header is blank, and each function starts inside its section."""
    _check_text(file)
    if not all(section.kind or section.name for section in file.sections[1:]):
        raise damaged(file.where)
    for symbol in _functions(symbols):
        section = file.sections[symbol.section]
        is_text = section.name.startswith(".text.") and section.kind == _SHT_PROGBITS
        if not section.kind or symbol.value >= section.size or (is_text and not _is_stored_code(section)):
            raise damaged(file.where)


def check_linked(file: Elf, symbols: Iterable[ElfSymbol]) -> None:
    """The sections of code hold the bytes that the loader maps there, and no function lies between them."""
    _check_text(file)
    loads = [program for program in file.programs if program.kind == elf.PT_LOAD]
    for section in filter(_is_stored_code, file.sections if loads else ()):
        if not any(
            section.offset - load.offset == section.address - load.address
            and 0 <= section.offset - load.offset <= load.file_size - section.size
            for load in loads
        ):
            raise damaged(file.where)
    check_covered(file, (symbol.value for symbol in _functions(symbols)))


def check_covered(file: Elf, addresses: Iterable[int]) -> None:
    """None of these places in functions is mapped as code and yet left out of every section."""
    held = merged(range(s.address, s.address + s.size) for s in file.sections if s.flags & elf.SHF_ALLOC and s.kind)
    if not held:
        return
    ordered = sorted(addresses)
    # Code that the linker dropped keeps entries near address 0, so what precedes all sections is let be.
    holes = [range(a.stop, b.start) for a, b in pairwise([*held, range(1 << 65, 1 << 65)])]
    for load in (program for program in file.programs if program.kind == elf.PT_LOAD and program.flags & 1):
        for hole in holes:
            start, stop = max(hole.start, load.address), min(hole.stop, load.address + load.file_size)
            if bisect_left(ordered, start) < bisect_left(ordered, stop):
                raise damaged(file.where)
