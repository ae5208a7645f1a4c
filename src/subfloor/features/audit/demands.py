"""What a file's headers ask of the system that loads it."""

from collections.abc import Iterator, Sequence

from subfloor.features.audit.calls import Library
from subfloor.features.audit.finding import AuditFinding, Level
from subfloor.model.target import Target
from subfloor.model.wording import listed

_STACK_ORIGIN = (
    "glibc 2.41 and later refuse to load such a library at run time. The request comes from -z execstack, from a "
    "nested function's trampoline, or from assembly with no .note.GNU-stack section."
)
_LEVEL_ORIGIN = "Such a note comes from the compiler's -mneeded, or from the linker's -z x86-64-v2 and its kin."
_PAGE_ORIGIN = "That is the linker's -z max-page-size, unless a tool has edited the file since."


def executable_stack(libraries: Sequence[Library]) -> Iterator[AuditFinding]:
    """For the libraries of one file: several, if it is an archive."""
    if asking := [library for library in libraries if library.image.executable_stack]:
        members = [library.where.rpartition("(")[2].rstrip(")") for library in asking if len(libraries) > 1]
        message = "It asks for an executable stack" + (f", in {listed(members)}." if members else ".")
        yield AuditFinding("exec-stack", "fails", asking[0].path, message, _STACK_ORIGIN)


def stated_level(library: Library, floor: Target, level: Level) -> Iterator[AuditFinding]:
    table = floor.arch.cpus().table
    if beyond := [name for name in library.image.levels_needed if not table[name] <= floor.features]:
        message = f"Its ISA-level note asks for {beyond[-1]}, so glibc refuses to load it on {floor}."
        yield AuditFinding("isa-note", level, library.path, message, _LEVEL_ORIGIN, names=tuple(beyond))


def page_size(libraries: Sequence[Library], size: int) -> Iterator[AuditFinding]:
    largest = [(library.path, page) for library in libraries if (page := library.image.largest_page)]
    if not largest:
        message = f"Nothing was checked against pages of {size:,} bytes: the input has no linked ELF or Mach-O file."
        yield AuditFinding("no-such-code", "unknown", None, message)
    for path, page in dict.fromkeys(largest):
        if page < size:
            message = f"It cannot be mapped with pages of {size:,} bytes: its segments are aligned for {page:,}."
            yield AuditFinding("page-size", "fails", path, message, _PAGE_ORIGIN)
