"""Turns measured rows into a CSV file, and into the tables of the README and the manual."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from statistics import geometric_mean

# The README's lines after the users' programs: a title, and the rows that it is the mean of.
SUMMARY = {
    "**Users' programs, all of the above**": r"programs/",
    "Five more programs, on which nothing was tuned": r"untuned/",
    "Layers": r"layers/",
    "Indexing, resizing, recurrent layers and further losses": r"porting/",
    "Factorisations and special functions": r"science/",
    "Training steps and a large matrix product": r"model/[^|]*$",
    "Single ops": r"(single|ops)/",
    "The same in other layouts and dtypes": r"beside/(?!gate|gelu_chain)",
    "Small ops on the tape, with backward": r"tape/(?!tiny_add)",
    "Elementwise chains with backward": r"chain/[^|]*$",
    "The same under `fuse`": r"chain/.* \| fused",
    "Compiling a three-line program": r"build/",
}
DETAILED_GROUPS = (
    "programs",
    "untuned",
    "layers",
    "porting",
    "science",
    "model",
    "memory",
    "ranks",
)
LOSSES_NAMED = 4


@dataclass
class Row:
    """`name` is "group/workload", or "group/workload | variant" for another way to run it."""

    name: str
    spool: float
    peers: dict[str, float] = field(default_factory=dict)
    unit: str = "µs"

    @property
    def group(self) -> str:
        return self.name.split("/")[0]

    @property
    def workload(self) -> str:
        return self.name.split("/")[1].replace(" | ", ", ")

    @property
    def kind(self) -> str:
        """The workload without its size."""
        return re.sub(r" \d[\d×]*[KM]?(?=,|$| b?float)", "", self.workload)

    def ratio(self, peer: str = "libtorch") -> float:
        return self.peers[peer] / self.spool


def peers_of(rows: list[Row]) -> list[str]:
    return list(dict.fromkeys(peer for row in rows for peer in row.peers))


def by_kind(rows: list[Row]) -> dict[str, list[Row]]:
    kinds = dict.fromkeys(row.kind for row in rows)
    return {kind: [row for row in rows if row.kind == kind] for kind in kinds}


def amount(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def times(ratio: float) -> str:
    return f"{ratio:.{2 if ratio < 1 else 1 if ratio < 10 else 0}f}×"


def markdown(header: list[str], rules: list[str], lines: Iterable[list[str]]) -> str:
    return "\n".join(f"| {' | '.join(cells)} |" for cells in [header, rules, *lines])


def write_csv(path: Path, rows: list[Row]) -> None:
    peers = peers_of(rows)
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["group", "workload", "unit", "Spool", *peers])
        for row in rows:
            values = [row.spool, *(row.peers.get(peer) for peer in peers)]
            cells = ["" if value is None else amount(value).replace(",", "") for value in values]
            writer.writerow([row.group, row.workload, row.unit, *cells])


def every_row(rows: list[Row]) -> str:
    peers = peers_of(rows)

    def line(row: Row) -> list[str]:
        ratios = [f"{row.ratio(peer):.2f}" if peer in row.peers else "" for peer in peers]
        return [row.group, row.workload, f"{amount(row.spool)} {row.unit}", *ratios]

    header = ["Group", "Workload", "Spool", *(f"{peer} / Spool" for peer in peers)]
    return markdown(header, ["---", "---", *["---:"] * (1 + len(peers))], map(line, rows))


def losses(rows: list[Row]) -> str:
    """The kinds of workload that are slower than libtorch at some size, worst first."""
    lowest = sorted((min(map(Row.ratio, sizes)), kind) for kind, sizes in by_kind(rows).items())
    lost = [f"{kind} {times(ratio)}" for ratio, kind in lowest if round(ratio, 2) < 1]
    rest = len(lost) - LOSSES_NAMED
    return "; ".join(lost[:LOSSES_NAMED] + ([f"{rest} more"] if rest > 0 else []))


def summary(rows: list[Row]) -> str:
    """The README's table. The group "views" takes constant time, and is in none of its means."""
    rows = [row for row in rows if "libtorch" in row.peers]
    lines = []
    for kind, sizes in by_kind([row for row in rows if row.group == "programs"]).items():
        lost = [
            f"{row.workload.removeprefix(kind).strip()}: {times(row.ratio())}"
            for row in sizes
            if round(row.ratio(), 2) < 1
        ]
        mean = geometric_mean(map(Row.ratio, sizes))
        lines.append([kind[0].upper() + kind[1:], times(mean), "; ".join(lost)])
    for title, pattern in SUMMARY.items():
        if members := [row for row in rows if re.match(pattern, row.name)]:
            lost_above = members[0].group == "programs"
            mean = geometric_mean(map(Row.ratio, members))
            lines.append([title, times(mean), "" if lost_above else losses(members)])
    return markdown(["Workload", "Spool's speed", "Where it loses"], ["---", "---:", "---"], lines)


def details(rows: list[Row]) -> str:
    """The manual's table, with the sizes of a workload side by side."""
    lines = []
    for group in DETAILED_GROUPS:
        for kind, sizes in by_kind([row for row in rows if row.group == group]).items():
            own = " / ".join(amount(row.spool) for row in sizes)
            ratios = " / ".join(times(row.ratio()) for row in sizes if "libtorch" in row.peers)
            lines.append([group, kind, f"{own} {sizes[0].unit}", ratios])
    header = ["Group", "Workload", "Spool", "libtorch over Spool"]
    return markdown(header, ["---", "---", "---:", "---:"], lines)


def replace_figures(page: Path, figures: str) -> None:
    start, end = "<!-- scripts/bench writes this -->\n", "\n<!-- end -->"
    before, rest = page.read_text(encoding="utf-8").split(start)
    page.write_text(before + start + figures + end + rest.split(end, 1)[1], encoding="utf-8")


def update_docs(root: Path, rows: list[Row], setting: str) -> None:
    write_csv(root / "docs/benchmarks.csv", rows)
    replace_figures(root / "README.md", f"{setting}\n\n{summary(rows)}")
    replace_figures(root / "docs/performance.md", f"{setting}\n\n{details(rows)}")
