"""A GPU profiler's export, kernel by kernel."""

from collections.abc import Iterator

from subfloor.features.profile.gpu_kernel_report import Hot, KernelReport
from subfloor.model.wording import plural
from subfloor.operations.gpu_profile import GpuProfileReport
from subfloor.views.inspect import finding_rows
from subfloor.views.text import Row, Span, build_rows, more, note_rows, prose, row

_MAX_KERNELS = 10
_MAX_NAME = 100
_SHOWN_SHARE = 0.05


def _time(nanoseconds: float) -> str:
    scale, unit = next(((s, u) for s, u in ((1e9, "s"), (1e6, "ms"), (1e3, "µs")) if nanoseconds >= s), (1, "ns"))
    return f"{nanoseconds / scale:.4g} {unit}"


def _place(file: str | None, line: int | None) -> str:
    return f"{file.rpartition('/')[2]}:{line}" if file and line else ""


def _hot_rows(hot: Hot) -> Iterator[Row]:
    reason = next(iter(hot.stalls), "").replace("_", " ")
    yield row(
        Span(f"  {hot.share:>4.0%}  ", "warning"),
        Span(f"{(hot.address or '')[2:]:>5}  ", "faint"),
        f"{hot.text or '(not decoded by the profiler)':<44}  ",
        Span(reason, "label"),
    )
    if place := _place(hot.file, hot.line):
        yield row(Span(f"{'':15}{place}{' | ' * bool(hot.source)}", "faint"), Span(hot.source or "", "source"))
    for load in hot.waits_for:
        others = f" and {load.alike - 1} more" if load.alike > 1 else ""
        where = f", line {load.line}" if load.line else ""
        yield row(Span(f"{'':15}waits for {load.text} at {load.address[2:]}{where}{others}", "faint"))


def _kernel_rows(kernel: KernelReport) -> Iterator[Row]:
    name = kernel.name or "Kernels that the export does not name"
    details = (
        kernel.target,
        f"{kernel.share:.0%} of the export" if kernel.share is not None else None,
        _time(kernel.nanoseconds) if kernel.nanoseconds else None,
        plural(kernel.launches, "launch", "launches"),
        plural(kernel.samples, "sample") if kernel.samples else None,
    )
    name = name if len(name) <= _MAX_NAME else f"{name[:_MAX_NAME]}..."
    yield row(Span(name, "title"), Span("   " + "   ".join(filter(None, details)), "faint"))
    if kernel.percentages:
        yield prose(2, ", ".join(f"{label} {value:.0f}%" for label, value in kernel.percentages.items()))
    for position, stall in enumerate(kernel.stalls):
        if position and stall.share < _SHOWN_SHARE:
            break
        if not position:
            yield row(Span("  What a warp or wave spends its time on:", "faint"))
        topic = Span(f"{stall.reason.replace('_', ' ')}: ", "warning" if stall.is_lost else "title")
        yield Row([Span(f"  {stall.share:>4.0%}  "), topic, Span(stall.meaning)], 8)
    if kernel.hot:
        yield row(
            Span("  Where, with the commonest reason. An instruction is sampled while it waits to issue:", "faint")
        )
    for hot in kernel.hot:
        yield from _hot_rows(hot)
    yield from finding_rows("", kernel.findings)
    for note in kernel.notes:
        yield prose(2, note, "unknown")
    yield Row()


def rows(report: GpuProfileReport) -> Iterator[Row]:
    for kernel in report.kernels[:_MAX_KERNELS]:
        yield from _kernel_rows(kernel)
    if len(report.kernels) > _MAX_KERNELS:
        yield more(len(report.kernels) - _MAX_KERNELS, "kernel", "Pick with -f NAME; --json lists them all.")
    yield row(Span(f"{report.export}: {report.tool}, {report.layout}", "faint"))
    yield from note_rows(report.notes, "faint")
    yield from build_rows(report.build)
