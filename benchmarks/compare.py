"""Times every workload for Spool and its peers, in turns, and prints the ratios."""

import argparse
import atexit
import os
import platform
import re
import shlex
import signal
import statistics
import subprocess
import sys
import time
from pathlib import Path

import report
from report import Row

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
    """A process that times batches on request.

    It is stopped in between, as OpenMP's threads spin after their work and would take a core from
    the next library.
    """

    def __init__(self, command: list[str], settings: dict[str, str]) -> None:
        inherited = {k: v for k, v in os.environ.items() if not k.startswith("OPENBLAS_")}
        self.command = command
        self.process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            encoding="utf-8",
            env=inherited | settings,
        )
        atexit.register(self.close)
        self.workloads = list(iter(self.read, ""))

    def read(self) -> str:
        assert self.process.stdout
        return str(self.process.stdout.readline()).strip()

    def ask(self, request: str) -> float:
        self.process.send_signal(signal.SIGCONT)
        print(request, file=self.process.stdin, flush=True)
        answer = self.read()
        if not answer:
            sys.exit(f"{shlex.join(self.command)} failed on {request}")
        self.process.send_signal(signal.SIGSTOP)
        return float(answer)

    def close(self) -> None:
        self.process.kill()
        self.process.wait()

    def megabytes(self, field: str) -> float:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.split(f"{field}:")[1].split()[0]) * 1024 / 1e6

    def counterpart(self, name: str) -> str | None:
        """The workload of that name, or else the plain form of that variant."""
        return next((each for each in [name, name.split(" | ")[0]] if each in self.workloads), None)


def time_row(name: str, spool: Library, peers: dict[str, Library], batches: int) -> Row:
    theirs = {peer: found for peer in peers if (found := peers[peer].counterpart(name))}
    turns = [
        [spool.ask(name), *(peers[peer].ask(workload) for peer, workload in theirs.items())]
        for _ in range(batches)
    ]
    own, *others = map(statistics.median, zip(*turns, strict=True))
    return Row(name, own, dict(zip(theirs, others, strict=True)))


def peak_memory(command: list[str], workload: str) -> float:
    """The MB that a fresh process adds to the inputs at its peak, with malloc as users have it."""
    library = Library(command, {})
    library.ask(f"prepare {workload}")
    # This lowers the kernel's record of the peak to the present size.
    Path(f"/proc/{library.process.pid}/clear_refs").write_text("5")
    before = library.megabytes("RssAnon")
    library.ask(workload)
    peak = library.megabytes("VmHWM") - library.megabytes("RssFile") - before
    library.close()
    return max(round(peak, 1), 0.1)


def memory_row(name: str, spool: Library, peers: dict[str, Library]) -> Row:
    theirs = {
        peer: peak_memory(library.command, workload)
        for peer, library in peers.items()
        if (workload := library.counterpart(name))
    }
    return Row(name, peak_memory(spool.command, name), theirs, unit="MB")


def compile_time(library: str, folders: list[Path]) -> float:
    command = [os.environ.get("CXX", "g++"), "-std=c++20", "-O2", "-c", "-o", os.devnull]
    command += [*(f"-I{folder}" for folder in folders), "-x", "c++", "-"]
    start = time.perf_counter()
    subprocess.run(command, input=THREE_LINES[library].encode(), check=True)
    return (time.perf_counter() - start) * 1e6


def compile_row(name: str, libtorch: Path) -> Row:
    headers = libtorch / "include"
    theirs = compile_time("libtorch", [headers, headers / "torch/csrc/api/include"])
    return Row(name, compile_time("Spool", [HERE.parent / "include"]), {"libtorch": theirs})


def rank_rows(mpirun: str, program: Path, turns: int) -> list[Row]:
    command = [*shlex.split(mpirun), "-n", "2", str(program), str(turns)]
    rates = subprocess.check_output(command, text=True).split()
    cases = ["one rank", "two ranks", "two ranks that exchange nothing"]
    return [
        Row(f"ranks/cnn_step on {case}", float(rate), unit="images/s")
        for case, rate in zip(cases, rates, strict=True)
    ]


def setting(libtorch: Path) -> str:
    """A sentence that says what was measured, and on what."""
    headers = "".join(path.read_text() for path in libtorch.glob("include/torch/**/version.h"))
    version = ".".join(re.findall(r"#define TORCH_VERSION_M(?:AJ|IN)OR (\d+)", headers)[:2])
    processor = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.*)", processor)
    simd = ", AVX-512" if "avx512f" in processor else ", AVX2" if "avx2" in processor else ""
    cores = len(os.sched_getaffinity(0))
    name = model[1] if model else platform.machine()
    return f"Against libtorch {version}, on {cores} cores ({name}{simd}):"


def start_peers(args: argparse.Namespace) -> dict[str, Library]:
    peers = {}
    if args.libtorch:
        command = [str(args.programs / "bench_libtorch"), args.device]
        peers["libtorch"] = Library(command, PEER_MALLOC)
    if args.device == "cpu":
        peers["by hand"] = Library([str(args.programs / "bench_by_hand")], {})
    if args.baseline:
        command = [str(args.baseline / "benchmarks/bench_spool"), args.device]
        peers["baseline"] = Library(command, {})
    for name, module in [("torch.compile", "torch"), ("JAX", "jax")]:
        command = [sys.executable, str(HERE / "python_peers.py"), module, args.device]
        peers[name] = Library(command, PEER_MALLOC | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"})
    return peers


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("--programs", type=Path, required=True, help=argparse.SUPPRESS)
    parser.add_argument("--libtorch", type=Path, help=argparse.SUPPRESS)
    parser.add_argument("--mpirun", help=argparse.SUPPRESS)
    parser.add_argument("--device", default="cpu", help="cpu (the default) or cuda")
    parser.add_argument("--only", default="", help="a regular expression for group/workload")
    parser.add_argument("--batches", type=int, default=5, help="per library and workload")
    parser.add_argument(
        "--baseline", type=Path, help="another build folder, whose bench_spool is timed as a peer"
    )
    parser.add_argument(
        "--update-docs",
        action="store_true",
        help="write docs/benchmarks.csv, and the tables of README.md and docs/performance.md",
    )
    args = parser.parse_args()
    if args.batches < 1:
        parser.error("--batches must be at least 1")
    if args.baseline and not (args.baseline / "benchmarks/bench_spool").exists():
        parser.error(f"first run: ninja -C {args.baseline} benchmarks/bench_spool")
    if args.update_docs and (args.only or args.device != "cpu" or not args.libtorch):
        parser.error("--update-docs needs a whole run on the CPU, against libtorch")
    return args


def main() -> None:
    args = parse_arguments()
    spool = Library([str(args.programs / "bench_spool"), args.device], {})
    if not spool.workloads:
        sys.exit(1)
    peers = start_peers(args)

    rows = []
    for name in filter(re.compile(args.only).search, spool.workloads):
        print(name, file=sys.stderr)
        if not name.startswith("memory/"):
            rows.append(time_row(name, spool, peers, args.batches))
        elif args.device == "cpu":
            rows.append(memory_row(name, spool, peers))
    if args.libtorch and re.search(args.only, name := "build/compile three lines"):
        rows.append(compile_row(name, args.libtorch))
    if args.mpirun:
        rows += rank_rows(args.mpirun, args.programs / "bench_ranks", args.batches)
    if not rows:
        sys.exit(f"No workload matches {args.only}")
    rows.sort(key=lambda row: row.group)

    results = args.programs / "results.csv"
    report.write_csv(results, rows)
    print(report.every_row(rows))
    if args.libtorch:
        print(f"\n{setting(args.libtorch)}\n\n{report.summary(rows)}")
    print(f"\nAll rows are in {results}")
    if args.update_docs:
        report.update_docs(HERE.parent, rows, setting(args.libtorch))


if __name__ == "__main__":
    main()
