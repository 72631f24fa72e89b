"""Results, each against its target, and the table of them."""

from collections.abc import Iterable
from dataclasses import dataclass

from bench.harness import Timings


@dataclass(frozen=True)
class Figure:
    work: str
    avfs: str
    peer: str
    result: str
    target: str
    met: bool


def faster(work: str, ours: Timings, peer: Timings, *, at_least: float) -> Figure:
    ratio = peer.median / ours.median
    return _compared(work, ours, peer, f"{ratio:,.1f}x faster", f"at least {at_least:,g}x", ratio >= at_least)


def within(work: str, ours: Timings, peer: Timings, *, at_most: float) -> Figure:
    ratio = ours.median / peer.median
    return _compared(work, ours, peer, f"{ratio:,.2f}x the time", f"at most {at_most:,g}x", ratio <= at_most)


def smaller(work: str, sizes: list[int], *, under: int) -> Figure:
    """Judged by the worst round, because sizes have no noise to take out."""
    least, most = min(sizes) / 1024, max(sizes) / 1024
    spread = f"{least:,.0f} to {most:,.0f} KiB"
    return Figure(work, spread, "", f"{most:,.0f} KiB at most", f"under {under / 1024:,.0f} KiB", max(sizes) < under)


def table(figures: Iterable[Figure]) -> str:
    """In Markdown, aligned for a terminal."""
    rows = [("Work", "avfs", "Beside", "Result", "Target", "Verdict")]
    rows += [(f.work, f.avfs, f.peer, f.result, f.target, "met" if f.met else "MISSED") for f in figures]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [" | ".join(map(str.ljust, row, widths)) for row in rows]
    lines.insert(1, " | ".join("-" * width for width in widths))
    return "\n".join(f"| {line} |" for line in lines)


def _compared(work: str, ours: Timings, peer: Timings, result: str, target: str, met: bool) -> Figure:
    return Figure(work, _spread(ours), f"{peer.name}: {_spread(peer)}", result, target, met)


def _spread(timings: Timings) -> str:
    scale, unit = (1, "s") if timings.median >= 1 else (1000, "ms")
    least, most = min(timings.seconds) * scale, max(timings.seconds) * scale
    return f"{timings.median * scale:,.1f} {unit} ({least:,.1f} to {most:,.1f})"
