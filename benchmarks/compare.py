"""Times every workload for Spool and its peers, in turns, and prints one table of ratios."""

import argparse
import math
import os
import re
import statistics
import subprocess
import sys
import time
from dataclasses import dataclass
from pathlib import Path
from xml.sax.saxutils import escape

HERE = Path(__file__).parent
# These stop glibc from returning freed memory, which spares the peers their page faults.
PEER_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "16000000000"}
THREE_LINES = {
    "Spool": "#include <spool/spool.hpp>\n#include <iostream>\n"
    "int main() { std::cout << spool::randn({3}) * 2; }",
    "libtorch": "#include <torch/torch.h>\n#include <iostream>\n"
    "int main() { std::cout << torch::randn({3}) * 2; }",
}


class Library:
    """A process that times batches on request, and sleeps between them."""

    def __init__(self, command: list[str], settings: dict[str, str]) -> None:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
        self.command = command
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=inherited | settings,
        )
        self.workloads = list(iter(self.read, ""))

    def read(self) -> str:
        assert self.process.stdout
        return str(self.process.stdout.readline()).strip()

    def batch(self, workload: str) -> float:
        print(workload, file=self.process.stdin, flush=True)
        answer = self.read()
        if not answer:
            sys.exit(f"{' '.join(self.command)} failed on {workload}")
        self.wait_until_idle()
        return float(answer)

    def megabytes(self, field: str) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6

    def wait_until_idle(self) -> None:
        """OpenMP threads spin after their work, and would take a core from the next library."""
        threads = list(Path(f"/proc/{self.process.pid}/task").glob("*/stat"))
        deadline = time.monotonic() + 1
        while time.monotonic() < deadline:
            try:
                if all(") R " not in thread.read_text() for thread in threads):
                    return
            except OSError:
                return
            time.sleep(0.002)


@dataclass
class Row:
    name: str
    spool: float
    peers: dict[str, float]

    def ratio(self, peer: str) -> float:
        return self.peers[peer] / self.spool


def measure(spool: Library, peers: dict[str, Library], pattern: str, batches: int) -> list[Row]:
    """A name is "group/workload", or "group/workload | variant" for another way to run it."""
    rows = []
    for workload in dict.fromkeys(name.split(" | ")[0] for name in spool.workloads):
        if not re.search(pattern, workload):
            continue
        print(workload, file=sys.stderr)
        rivals = {name: peer for name, peer in peers.items() if workload in peer.workloads}
        for variant in (name for name in spool.workloads if name.split(" | ")[0] == workload):
            turns = [
                [spool.batch(variant), *(peer.batch(workload) for peer in rivals.values())]
                for _ in range(batches)
            ]
            own, *others = (statistics.median(times) for times in zip(*turns, strict=True))
            rows.append(Row(variant, own, dict(zip(rivals, others, strict=True))))
    return rows


def peak_memory(command: list[str], workload: str) -> float:
    """The MB of data that a fresh process adds at its peak, with malloc as users have it."""
    library = Library(command, {})
    before = library.megabytes("RssAnon")
    for _ in range(5):
        library.batch(workload)
    peak = library.megabytes("VmHWM") - library.megabytes("RssFile") - before
    library.process.communicate()
    return peak


def compile_time(library: str, flags: list[str]) -> float:
    command = [os.environ.get("CXX", "g++"), "-std=c++20", "-O2", "-c", "-o", os.devnull]
    times = []
    for _ in range(3):
        start = time.perf_counter()
        source = THREE_LINES[library].encode()
        subprocess.run([*command, *flags, "-x", "c++", "-"], input=source, check=True)
        times.append((time.perf_counter() - start) * 1e6)
    return statistics.median(times)


def microseconds(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def table(rows: list[Row], peers: list[str]) -> str:
    lines = [
        " | ".join(["| group", "workload", "Spool, µs", *(f"{p} / Spool" for p in peers)]) + " |",
        "| --- | --- |" + " ---: |" * (1 + len(peers)),
    ]
    notes = []
    for row in rows:
        group, name = row.name.replace(" | ", ", ").split("/")
        if group == "bandwidth":
            speed = 2 * 256 * 2**20 / row.spool / 1e3
            notes.append(f"Memory bandwidth, read plus written, in a {name}: {speed:.0f} GB/s.")
            continue
        ratios = [f"{row.ratio(peer):.2f}" if peer in row.peers else "" for peer in peers]
        lines.append(" | ".join([f"| {group}", name, microseconds(row.spool), *ratios]) + " |")
    for group in ["single", "ops"]:
        members = [r for r in rows if r.name.startswith(f"{group}/") and "libtorch" in r.peers]
        if members:
            mean = statistics.geometric_mean(row.ratio("libtorch") for row in members)
            lowest = min(row.ratio("libtorch") for row in members)
            notes.append(f'Group "{group}": geometric mean {mean:.2f}, lowest {lowest:.2f}.')
    return "\n".join([*lines, "", *(f"- {note}" for note in notes)])


def chart(rows: list[Row]) -> str:
    """Bars on a logarithmic axis, for the groups that are whole workloads."""
    shown = [r for r in rows if re.match("tape|chain|model|build", r.name) and r.peers]
    left, per_doubling, height = 290, 56, 20 * len(shown) + 60
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="740" height="{height}" '
        'font-family="sans-serif" font-size="12"><rect width="100%" height="100%" fill="white"/>',
        f'<text x="{left}" y="16" font-weight="bold">Times faster than libtorch</text>',
    ]
    for doubling in range(8):
        x = left + doubling * per_doubling
        parts.append(f'<path d="M{x} 26V{height - 24}" stroke="#ddd"/>')
        parts.append(f'<text x="{x}" y="{height - 8}" text-anchor="middle">{2**doubling}×</text>')
    for i, row in enumerate(shown):
        ratio, y = row.ratio("libtorch"), 30 + 20 * i
        end = left + per_doubling * math.log2(ratio)
        name = escape(row.name.split("/")[1].replace(" | ", ", "))
        colour = "#d9822b" if " | " in row.name else "#2b6cb0"
        parts += [
            f'<text x="{left - 60}" y="{y + 12}" text-anchor="end">{name}</text>',
            f'<path d="M{left} {y + 8}H{end:.0f}" stroke="{colour}" stroke-width="14"/>',
            f'<text x="{max(end, left) + 5:.0f}" y="{y + 12}">{ratio:.1f}×</text>',
        ]
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--libtorch", default="", help=argparse.SUPPRESS)
    parser.add_argument("--device", default="cpu", help="cpu (the default) or cuda")
    parser.add_argument("--only", default="", help="a regular expression for group/workload")
    parser.add_argument("--batches", type=int, default=7, help="per library and workload")
    parser.add_argument("--chart", type=Path, help="also write an SVG chart to this file")
    args = parser.parse_args()

    spool = Library([str(args.programs / "bench_spool"), args.device], {})
    if not spool.workloads:
        sys.exit(1)
    peers = {}
    if args.libtorch:
        command = [str(args.programs / "bench_libtorch"), args.device]
        peers["libtorch"] = Library(command, PEER_MALLOC)
    for name, module in [("torch.compile", "torch"), ("JAX", "jax")]:
        command = [sys.executable, str(HERE / "python_peers.py"), module, args.device]
        peer = Library(command, PEER_MALLOC | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
        if peer.workloads:
            peers[name] = peer

    rows = measure(spool, peers, args.only, args.batches)
    name = "build/compile three lines"
    if args.libtorch and re.search(args.only, name):
        headers = f"-I{args.libtorch}/include"
        theirs = compile_time("libtorch", [headers, f"{headers}/torch/csrc/api/include"])
        ours = compile_time("Spool", [f"-I{HERE.parent}/include"])
        rows.append(Row(name, ours, {"libtorch": theirs}))
    print(table(rows, list(peers)))
    for name in ["model/cnn_step", "model/gpt_step"]:
        if args.libtorch and args.device == "cpu" and re.search(args.only, name):
            ours, theirs = (peak_memory(each.command, name) for each in [spool, peers["libtorch"]])
            print(f"- Peak memory of {name[6:]}: {ours:.0f} MB, and libtorch's {theirs:.0f} MB.")
    if args.chart and args.libtorch:
        args.chart.write_text(chart(rows), encoding="utf-8")


if __name__ == "__main__":
    main()
