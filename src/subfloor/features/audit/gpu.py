"""A census of GPU kernels, and the GPUs that they cover."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from subfloor.features.audit.finding import AuditFinding, Level
from subfloor.loading.pieces import Piece
from subfloor.model.errors import Unknown
from subfloor.model.names import short_name
from subfloor.model.program import Unread
from subfloor.model.target import Target
from subfloor.model.wording import listed, plural


class Census(NamedTuple):
    """Of one target's kernels in one file. A count is None when it could not be taken."""

    target: str
    kernels: int  # On NVIDIA, as cuobjdump counts: with the device functions that have a section of their own.
    launchable: int
    tensor: int | None
    local_memory: int
    spills: int | None


def in_order(target: Target) -> tuple[str, int, str]:
    return target.arch.name, len(target.chip), target.name


class GpuCode:
    """One file's. Each piece is counted and let go, so that a huge library takes little memory."""

    def __init__(self, path: str) -> None:
        self.path = path
        self.portable: list[Piece] = []
        self.unread: list[Unread] = []
        self._kernels: dict[Target, set[str]] = {}
        self._rows: dict[Target, list[tuple[bool, bool | None, bool, bool | None]]] = {}

    def add(self, piece: Piece) -> None:
        if piece.target.is_virtual:
            self.portable.append(piece)
            return
        unit = piece.open(piece.target)
        built_for = unit.built_for
        unit.foresee(unit.functions)
        for function in unit.functions:
            resources = function.resources
            if resources and (resources.is_kernel or unit.describes_callees):
                try:
                    tensor: bool | None = unit.has_tensor_instruction(function)
                except Unknown:
                    tensor = None
                local = resources.stack_bytes != 0
                spills = local and (None if resources.spill_marks is None else bool(resources.spill_marks))
                self._rows.setdefault(piece.target, []).append((resources.is_kernel, tensor, local, spills))
                if resources.is_kernel:
                    self._kernels.setdefault(built_for, set()).add(function.symbol)

    @property
    def census(self) -> list[Census]:
        found = []
        for target in sorted(self._rows, key=in_order):
            launchable, tensor, local, spills = zip(*self._rows[target], strict=True)
            counts = (None if None in column else sum(column) for column in (tensor, spills))
            found.append(Census(target.name, len(local), sum(launchable), next(counts), sum(local), next(counts)))
        return found

    @property
    def targets(self) -> set[Target]:
        return {*self._kernels, *(piece.target for piece in self.portable)}

    def machine_kernels(self, gpu: Target) -> set[str]:
        return set[str]().union(*(names for target, names in self._kernels.items() if target.runs_on(gpu)))

    def portable_kernels(self, gpu: Target) -> set[str]:
        return _kernels_in(piece for piece in self.portable if piece.target.runs_on(gpu))

    def all_kernels(self, gpu: Target) -> set[str]:
        """Those built for any GPU of the same vendor."""
        return set[str]().union(*(names for target, names in self._kernels.items() if target.same_vendor(gpu)))


def _kernels_in(pieces: Iterable[Piece]) -> set[str]:
    units = (piece.open(piece.target) for piece in pieces)
    return {f.symbol for unit in units for f in unit.functions if f.resources and f.resources.is_kernel}


def _lacks(gpu: Target, lacking: Sequence[str], every: set[str]) -> str:
    return f"{gpu} lacks {len(lacking):,} of its {plural(len(every), 'kernel')}: {listed(map(short_name, lacking), 3)}."


def _provisos(present: Iterable[Target], gpu: Target) -> Iterator[str]:
    for target in present:
        if (
            target.arch.gpus
            and target.same_vendor(gpu)
            and (proviso := target.arch.gpus.proviso(target.name, gpu.name))
        ):
            yield f" That for {target} runs on it {proviso}."


def coverage(files: Sequence[GpuCode], gpu: Target) -> Iterator[AuditFinding]:
    is_covered, notes = False, []
    for file in files:
        every, machine = file.all_kernels(gpu), file.machine_kernels(gpu)
        portable = file.portable_kernels(gpu) - machine if every - machine or not machine else set()
        is_covered |= bool(machine or portable)
        if portable:
            message = f"On {gpu}, the driver has to compile {plural(len(portable), 'kernel')} from PTX at first use."
            notes.append(AuditFinding("gpu-ptx", "note", file.path, message, names=tuple(sorted(portable))))
        if lacking := sorted(every - machine - portable):
            message = _lacks(gpu, lacking, every) if machine or portable else f"It has no code for {gpu}."
            notes.append(AuditFinding("gpu-kernels", "note", file.path, message, names=tuple(lacking)))
    if is_covered:
        yield from notes
        return
    unread = [part for file in files for part in file.unread if part.target is None or part.target.runs_on(gpu)]
    present = sorted({target for file in files for target in file.targets if target.same_vendor(gpu)}, key=in_order)
    provisos = list(_provisos(present, gpu))
    level: Level = "unknown" if unread or provisos else "fails"
    message = f"No library has machine code{'' if gpu.name.startswith('gfx') else ', or PTX old enough,'} for {gpu}."
    message += f" There is code for {', '.join(map(str, present))}." if present else ""
    message += f" {unread[0].where} was not read, and may have it." if unread else ""
    message += "".join(provisos[-1:])
    yield AuditFinding("gpu-coverage", level, None, message, names=(gpu.name,))


def kernel_coverage(files: Sequence[GpuCode], gpu: Target) -> Iterator[AuditFinding]:
    """As `coverage`, and some library must have each of that vendor's kernels for this GPU."""
    overall = list(coverage(files, gpu))
    if any(finding.level != "note" for finding in overall):
        yield from overall
        return
    yield from (finding for finding in overall if finding.rule != "gpu-kernels")
    covered = set[str]().union(*(file.machine_kernels(gpu) | file.portable_kernels(gpu) for file in files))
    unread = [(file, part) for file in files for part in file.unread if not part.target or part.target.same_vendor(gpu)]
    may_hide_code = any(not part.target or part.target.runs_on(gpu) for _, part in unread)
    for file in files:
        every = file.all_kernels(gpu) | _kernels_in(p for p in file.portable if p.target.same_vendor(gpu))
        if lacking := sorted(every - covered):
            level: Level = "unknown" if may_hide_code or any(_provisos(file.targets, gpu)) else "fails"
            yield AuditFinding("gpu-kernels", level, file.path, _lacks(gpu, lacking, every), names=tuple(lacking))
    for file, part in unread[:1]:
        message = f"{part.where} was not read, and may have kernels that {gpu} lacks."
        yield AuditFinding("gpu-kernels", "unknown", file.path, message)
