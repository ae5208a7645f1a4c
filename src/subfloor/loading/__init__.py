"""Any input to a Program. Source is compiled to a real object, and then read like any other."""

import os
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from subfloor import arch
from subfloor.arch import parse_target
from subfloor.host.files import map_file, release
from subfloor.host.progress import stage
from subfloor.loading import packed
from subfloor.loading.containers import HEAD_BYTES, Blob, Piece, pieces, reader_for
from subfloor.model.errors import DamagedError, SubfloorError
from subfloor.model.program import Input, Program, Unit, Unread
from subfloor.model.target import Target

if TYPE_CHECKING:
    from subfloor.toolchains.job import Built
    from subfloor.toolchains.project import Command

_LARGE = 8 << 20


class BuiltFile(NamedTuple):
    name: str  # Its path in the wheel or folder, or the input itself.
    found: list[Piece | Unread]


def is_package(path: str) -> bool:
    return os.path.isdir(path) or packed.is_opened(path, bytes(map_file(path)[:HEAD_BYTES]))


def is_built(path: str) -> bool:
    return is_package(path) or bool(reader_for(map_file(path)))


def built_files(path: str) -> list[BuiltFile]:
    """Each built file that an input is or holds, with its code for every target, none of it opened yet."""
    if not is_package(path):
        if not is_built(path):
            raise SubfloorError(f"{path} is not a built file. Give a wheel, a folder, a library or a GPU binary.")
        return [BuiltFile(path, list(pieces(Blob(map_file(path), path, path))))]

    from subfloor.loading.packages import members

    files = []
    for name, member in members(path):
        if isinstance(member, Unread):
            files.append(BuiltFile(name, [member]))
            continue
        try:
            files.append(BuiltFile(name, list(pieces(member))))
        except SubfloorError as error:
            files.append(BuiltFile(name, [Unread(member.where, len(member.data), str(error))]))
        if len(member.data) > _LARGE:
            release(member.data)
    return files


def contents(path: str) -> list[Piece | Unread]:
    return [item for file in built_files(path) for item in file.found]


def load(
    given: Input,
    entry: "Command | None" = None,
    stand_in: str = "",
    mirror: str = "",
    lines_only: bool = False,
    meanwhile: Callable[[], object] = tuple,
) -> Program:
    """`stand_in` is another version of the source, to be built as the input would be, with the headers in `mirror`.

    `meanwhile` is done while a compiler runs, or else first. It may be called again, and what it raises ends the work.
    """
    with stage(f"{'Reading' if is_built(given.path) else 'Compiling'} {given.path}"):
        program = _load(given, entry, stand_in, mirror, lines_only, meanwhile)
    for unit in program.units:
        unit.launch = given.launch
    return program


def _load(
    given: Input, entry: "Command | None", stand_in: str, mirror: str, lines_only: bool, meanwhile: Callable[[], object]
) -> Program:
    target = parse_target(given.target) if given.target else None
    if is_built(given.path):
        meanwhile()
        if given.flags or given.cc:
            raise SubfloorError(
                f"{given.path} is already built, so --cc and compiler flags cannot apply. Leave them out."
            )
        files = built_files(given.path)
        if not files:
            raise SubfloorError(
                f"{given.path} holds no built files. Give a source file, or a wheel or folder with libraries."
            )
        found = [item for file in files for item in file.found]
        usable = [item for item in found if target and item.target and item.target.runs_on(target)]
        if (
            target
            and not target.is_virtual
            and usable
            and all(item.target and item.target.is_virtual for item in usable)
        ):
            from subfloor.loading.driver import compile_portable

            return compile_portable(given.path, usable, target)
        return _open(given.path, found, target)

    from subfloor import toolchains

    if not toolchains.language_of(given.path):
        raise SubfloorError(
            f"{given.path} is neither source nor a built file that subfloor reads. Give an object, library, wheel, "
            f"executable or GPU binary, or source that ends in {', '.join(sorted(toolchains.LANGUAGES))}."
        )
    built = toolchains.build(
        given, target, partial(_warm_up, given.path, target, meanwhile), entry, stand_in, mirror, lines_only
    )
    return opened(given.path, built)


def opened(path: str, built: "Built") -> Program:
    ptx_path = os.path.abspath(path) if path.lower().endswith(".ptx") else ""
    blobs = [_blob(each, path)._replace(ptx_path=ptx_path) for each in (built, *built.variants)]
    blobs += [Blob(memoryview(data), path) for data in built.others]
    found = [*(piece for each in blobs for piece in pieces(each)), *built.unbuilt]
    if built.target and not built.target.is_gpu:
        found = [
            p._replace(target=built.target) if p.target and p.target.arch == built.target.arch else p for p in found
        ]
    program = _open(path, found, built.target if built.target and built.target.is_gpu else None)
    for unit, naming in zip(program.units, built.namings, strict=False):
        unit.adopt(naming)
    return program._replace(build=built.build)


def _blob(built: "Built", path: str) -> Blob:
    where = f"{path}({built.configuration})" if built.configuration else path
    blob = Blob(memoryview(built.data), where, ptx=built.ptx, triton_ir=built.triton_ir)
    return blob._replace(launch=built.launch, configuration=built.configuration)


def _warm_up(path: str, target: Target | None, more: Callable[[], object]) -> None:
    """Importing what reads the result takes about as long as a small compile, so the two overlap."""
    more()
    if not (target and target.is_gpu):
        from subfloor.analysis.source.sources import import_outline
        from subfloor.formats.dwarf import reader  # noqa: F401
        from subfloor.formats.elf import relocatable  # noqa: F401
        from subfloor.loading import native  # noqa: F401

        target = target or Target.any(arch.native())
        for instruction in target.decoder().decode(target.arch.sample, 0):
            instruction.statements  # noqa: B018
        import_outline(path)


def _chosen(path: str, present: Sequence[Target], wanted: Target | None) -> set[Target]:
    if wanted is None:
        chosen = {target for target in present if not target.is_virtual}
    else:
        chosen = {target for target in present if target.arch == wanted.arch}
        if wanted.arch.gpus and wanted.arch.gpus.variants_are_modes:
            chosen = {target for target in chosen if target.chip == wanted.chip and target.runs_on(wanted)}
        elif wanted.is_gpu:  # sm_90a does for sm_90, where there is no code for that itself.
            chosen = {wanted} if wanted in chosen else {target for target in chosen if target.chip == wanted.name}
    if present and not chosen:
        names = ", ".join(sorted({target.name for target in present}, key=lambda name: (len(name), name)))
        runs = [
            target
            for target in present
            if wanted and wanted.is_gpu and not target.is_virtual and target.runs_on(wanted)
        ]
        advice = f"That GPU would run the code for {max(runs)}." if runs else "Pick one with --target."
        advice += "" if wanted else " A real GPU, such as sm_90, compiles the PTX as the driver would."
        raise SubfloorError(
            f"{path} has no {f'code for {wanted}' if wanted else 'machine code'}. It has: {names}. {advice}"
        )
    return chosen


def _open(path: str, found: Sequence[Piece | Unread], wanted: Target | None) -> Program:
    chosen = _chosen(path, [item.target for item in found if item.target], wanted)
    units: list[Unit] = []
    unread: list[Unread] = []
    for item in found:
        if item.target and item.target not in chosen:
            continue
        if isinstance(item, Unread):
            unread.append(item)
            continue
        try:
            units.append(unit := item.open(item.target))
            unit.container = item.container or unit.container
        except DamagedError as error:
            if len(found) == 1:
                raise
            unread.append(Unread(item.where, item.size, str(error), item.target))
    return Program(path, tuple(units), tuple(unread))
