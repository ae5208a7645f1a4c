"""Whether a wheel, library or folder will load and run where it is promised to."""

import re
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import Annotated, NamedTuple

from subfloor.arch import parse_target
from subfloor.features.audit import demands
from subfloor.features.audit.calls import Library
from subfloor.features.audit.cpu import audit_family
from subfloor.features.audit.finding import AuditFinding
from subfloor.features.audit.gpu import Census, GpuCode, coverage, in_order, kernel_coverage
from subfloor.host.progress import counted
from subfloor.loading import BuiltFile, built_files
from subfloor.loading.native import NativeUnit
from subfloor.model.arch import Arch
from subfloor.model.errors import DamagedError, SubfloorError
from subfloor.model.program import Unread
from subfloor.model.target import Target
from subfloor.model.wording import listed
from subfloor.operations.fields import Option

LIMITS = "Static reading cannot prove a load: it misses calls through pointers, and code that runs later."
_LEAST_PAGE = 4096


class AuditRequest(NamedTuple):
    path: Annotated[str, Option("INPUT", "a wheel, a library or a folder", offered=True)]
    baselines: Annotated[
        tuple[str, ...],
        Option(
            "--baseline CPU",
            "the oldest CPU that it must load on, such as x86-64-v2; one for each family",
            offered=True,
        ),
    ] = ()
    gpus: Annotated[
        tuple[str, ...], Option("--gpu GPU", "GPUs that it must have code for, such as sm_80", offered=True)
    ] = ()
    every_kernel: Annotated[bool, Option("--every-kernel", "ask --gpu of each kernel, not of the whole")] = False
    page_size: Annotated[int | None, Option("--page-size BYTES", "the largest pages that it must load with")] = None


class FileReport(NamedTuple):
    path: str
    processors: list[str]
    exec_stack: bool | None  # None when its code could not be read.
    gpu_kernels: dict[str, int]  # Machine code only.
    ptx: list[str]
    census: list[Census]


class AuditReport(NamedTuple):
    input: str
    baselines: list[str]
    gpus: list[str]
    files: list[FileReport]
    findings: list[AuditFinding]
    page_size: int | None = None
    limits: str = LIMITS

    @property
    def status(self) -> int:
        levels = {finding.level for finding in self.findings}
        return 1 if "fails" in levels else 3 if "unknown" in levels else 0


def _promises(request: AuditRequest) -> tuple[dict[Arch, Target], list[Target]]:
    baselines: dict[Arch, Target] = {}
    for cpu in map(parse_target, request.baselines):
        if cpu.is_gpu or cpu.name == "native":
            raise SubfloorError(f"--baseline takes a CPU or a level, such as x86-64-v2, not {cpu}. GPUs go in --gpu.")
        if baselines.setdefault(cpu.arch, cpu) != cpu:
            raise SubfloorError(f"--baseline names two {cpu.arch} CPUs. Keep the older.")
    gpus = list(dict.fromkeys(parse_target(f"sm_{n.replace('.', '')}" if n[:1].isdigit() else n) for n in request.gpus))
    for gpu in gpus:
        if not gpu.is_gpu or gpu.is_virtual:
            raise SubfloorError(f"--gpu takes real GPUs, such as sm_80 or gfx942, not {gpu}.")
    if request.every_kernel and not gpus:
        raise SubfloorError("--every-kernel asks --gpu of each kernel. Name the GPUs, as in --gpu sm_80,sm_90.")
    if (size := request.page_size) is not None and (size < _LEAST_PAGE or size & size - 1):
        raise SubfloorError(f"--page-size takes a power of two in bytes, such as 16384 or 65536, not {size}.")
    return baselines, gpus


class _Opened:
    def __init__(self, file: BuiltFile) -> None:
        self.libraries: list[Library] = []
        self.gpu = GpuCode(file.name)
        for item in file.found:
            try:
                if isinstance(item, Unread):
                    self.gpu.unread.append(item)
                elif item.target.is_gpu:
                    self.gpu.add(item)
                elif isinstance(unit := item.open(item.target), NativeUnit):
                    self.libraries.append(Library(file.name, unit))
            except DamagedError as error:
                self.gpu.unread.append(
                    Unread(
                        item.where, item.size, str(error), item.target if item.target and item.target.is_gpu else None
                    )
                )

    def report(self) -> FileReport:
        census, foreign = (
            self.gpu.census,
            (part.target.arch.name for part in self.gpu.unread if part.target and not part.target.is_gpu),
        )
        is_unread = not self.libraries and any(not (part.target and part.target.is_gpu) for part in self.gpu.unread)
        return FileReport(
            self.gpu.path,
            sorted({*(library.unit.target.arch.name for library in self.libraries), *foreign}),
            None if is_unread else any(library.image.executable_stack for library in self.libraries),
            {row.target: row.kernels for row in census},
            [target.name for target in sorted({piece.target for piece in self.gpu.portable}, key=in_order)],
            census,
        )

    def findings(self, promised: Container[Arch]) -> Iterator[AuditFinding]:
        yield from demands.executable_stack(self.libraries)
        # Code for another processor is no part of any promise; code of no known kind might be.
        for reason, matters in dict.fromkeys(
            (part.reason.rstrip("."), part.target is None or part.target.arch in promised) for part in self.gpu.unread
        ):
            yield AuditFinding("unread", "unknown" if matters else "note", self.gpu.path, f"Not read: {reason}.")


def _on_cpus(files: Sequence[_Opened], baselines: dict[Arch, Target]) -> Iterator[AuditFinding]:
    families: dict[Arch, list[Library]] = {}
    for library in (library for file in files for library in file.libraries):
        families.setdefault(library.unit.target.arch, []).append(library)
    for family, libraries in families.items():
        if baselines and family not in baselines:
            paths = tuple(dict.fromkeys(library.path for library in libraries))
            message = f"There is also {family} code, for which nothing is promised, in {listed(paths)}."
            yield AuditFinding("other-processor", "note", None, message, names=paths)
        yield from audit_family(libraries, baselines.get(family))
    for family in baselines.keys() - families.keys():
        message = f"Nothing was checked against {baselines[family]}: the input has no {family} code."
        yield AuditFinding(
            "no-such-code",
            "unknown",
            None,
            message + (f" Its CPU family is {listed(map(str, families))}." if families else ""),
        )


def _installs(files: Sequence[GpuCode]) -> dict[str, list[GpuCode]]:
    """What a user may end up with. Of one project's wheels they get only one, so none can make up for another."""
    found = {file.path: re.match(r"((?:.*?/)??([^/-]+)-[^/]+\.whl)/", file.path) for file in files}
    wheels = {match[1]: match[2].lower() for match in found.values() if match}
    counts = Counter(wheels.values())
    choices = [wheel for wheel, project in wheels.items() if counts[project] > 1]
    shared = [file for file in files if not file.path.startswith(tuple(f"{wheel}/" for wheel in choices))]
    return {wheel: [*(f for f in files if f.path.startswith(f"{wheel}/")), *shared] for wheel in choices} or {
        "": shared
    }


def _on_gpus(files: Sequence[GpuCode], gpus: Sequence[Target], every_kernel: bool) -> Iterator[AuditFinding]:
    judge = kernel_coverage if every_kernel else coverage
    for wheel, installed in _installs(files).items():
        for finding in (finding for gpu in gpus for finding in judge(installed, gpu)):
            yield finding._replace(path=finding.path or wheel or None)


def audit(request: AuditRequest) -> AuditReport:
    """Check executable stacks, CPU features needed at load, and GPU coverage. Nothing in the input is run."""
    baselines, gpus = _promises(request)
    found = built_files(request.path)
    if not found:
        raise SubfloorError(f"{request.path} holds no built files, so there is nothing to audit.")
    files = [_Opened(file) for file in counted(f"Reading {request.path}", found)]
    promised = set(baselines)
    if request.page_size:
        # With no baseline to say which processors are meant, the pages are promised for all.
        promised = promised or {i.target.arch for file in found for i in file.found if i.target and not i.target.is_gpu}
    findings = [finding for file in files for finding in file.findings(promised)]
    if request.page_size:
        libraries = [library for file in files for library in file.libraries if library.image.target.arch in promised]
        findings += demands.page_size(libraries, request.page_size)
    findings += _on_cpus(files, baselines)
    findings += dict.fromkeys(_on_gpus([file.gpu for file in files], gpus, request.every_kernel))
    findings.sort(key=lambda finding: ("fails", "unknown", "note").index(finding.level))
    names = [target.name for target in baselines.values()], [gpu.name for gpu in gpus]
    return AuditReport(request.path, *names, [file.report() for file in files], findings, request.page_size)
