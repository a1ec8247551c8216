#!/usr/bin/env python3
"""Runs clang-tidy on each tracked .cpp file that a build folder compiles: tidy.py BUILD [FILE...]

Nearly all of its time goes into system headers, so neighbouring files are checked as one unit,
unless their private names clash.
"""

import json
import os
import re
import shlex
import subprocess
import sys
import tempfile
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

MOST_FILES = 16
CONFIG = Path(__file__).resolve().parent.parent / ".clang-tidy"
# These name one file's own input and outputs.
DROPPED_WITH_VALUE = {"-o", "-MQ", "-MF", "-c"}


def flags_of(command: str) -> tuple[str, ...]:
    words = shlex.split(command)
    start = next(i for i, word in enumerate(words) if word.startswith("-"))
    return tuple(
        word
        for before, word in zip(words[start - 1 :], words[start:], strict=False)
        if word != "-MD" and not {before, word} & DROPPED_WITH_VALUE
    )


def stands_alone(source: str) -> bool:
    """Highway includes a file of loops once for each target, and a program has its own `main`."""
    text = Path(source).read_text(encoding="utf-8")
    return "foreach_target" in text or "int main(" in text


def tidy(sources: list[str], flags: tuple[str, ...], checks: str) -> tuple[bool, str]:
    """Whether the files pass as one unit, and what clang-tidy says."""
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=".") as unit:
        unit.write("".join(f'#include "{source}"\n' for source in sources))
        unit.flush()
        command = ["clang-tidy", "--quiet", f"--config-file={CONFIG}", f"--checks={checks}"]
        command += [unit.name if len(sources) > 1 else sources[0], "--", *flags, "-ferror-limit=0"]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
    return result.returncode == 0, result.stdout or result.stderr


def check(sources: list[str], flags: tuple[str, ...]) -> bool:
    apart = []
    if len(sources) > 1:
        # With one cheap check, this only asks which files do not compile after the others.
        _, errors = tidy(sources, flags, "-*,portability-simd-intrinsics")
        blamed = re.findall(r"(\w+\.cpp):\d+:\d+: (?:error|note: in inst)", errors)
        apart = [source for source in sources[1:] if os.path.basename(source) in blamed]
    together = [source for source in sources if source not in apart]
    passes, findings = tidy(together, flags, "-bugprone-suspicious-include")
    if len(together) > 1 and "clang-diagnostic-error" in findings:
        # A clash that shows only in a header.
        passes = all([check([source], flags) for source in together])
    elif not passes:
        print(findings, flush=True)
    return (not apart or check(apart, flags)) and passes


def main() -> None:
    names = subprocess.check_output(["git", "ls-files", *(sys.argv[2:] or ["*.cpp"])], text=True)
    tracked = {Path(name).resolve() for name in names.splitlines() if name.endswith(".cpp")}
    os.chdir(sys.argv[1])
    groups = defaultdict(list)
    for entry in json.loads(Path("compile_commands.json").read_text(encoding="utf-8")):
        source = entry["file"]
        if Path(source).resolve() in tracked:
            group = source if stands_alone(source) else os.path.dirname(source)
            groups[group, flags_of(entry["command"])].append(source)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = [
            pool.submit(check, sources[first : first + MOST_FILES], flags)
            for (_, flags), sources in groups.items()
            for first in range(0, len(sources), MOST_FILES)
        ]
    sys.exit(0 if runs and all(run.result() for run in runs) else 1)


if __name__ == "__main__":
    main()
