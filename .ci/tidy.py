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

MOST_FILES = 32
CONFIG = Path(__file__).resolve().parent.parent / ".clang-tidy"
# These name one file's own input and outputs, and GCC's precompiled header.
DROPPED_WITH_VALUE = {"-o", "-MQ", "-MF", "-c", "-include"}


def flags_of(command: str) -> tuple[str, ...]:
    """Leaves out each target's own folder, NAME.p, so that targets can share a unit."""
    words = shlex.split(command)
    start = next(i for i, word in enumerate(words) if word.startswith("-"))
    return tuple(
        word
        for before, word in zip(words[start - 1 :], words[start:], strict=False)
        if word != "-MD" and not word.endswith(".p") and not {before, word} & DROPPED_WITH_VALUE
    )


def text_of(source: str) -> str:
    return Path(source).read_text(encoding="utf-8")


def is_program(source: str) -> bool:
    return "int main(" in text_of(source)


def group_of(source: str) -> str:
    """A file that sets Highway's macros stands alone. The rest go by their top folder."""
    if "#define HWY_" in text_of(source):
        return source
    if is_program(source):
        return os.path.dirname(source) + "/main"
    return Path(source).parts[1]


def unit_of(sources: list[str]) -> str:
    """Programs go in a namespace each, after the headers that they include."""
    if not is_program(sources[0]):
        return "".join(f'#include "{source}"\n' for source in sources)
    headers = [h for s in sources for h in re.findall(r"^#include .*\n", text_of(s), re.MULTILINE)]
    bodies = [f'namespace p{k} {{\n#include "{source}"\n}}\n' for k, source in enumerate(sources)]
    return "".join(headers + bodies)


def tidy(sources: list[str], flags: tuple[str, ...], checks: str) -> tuple[bool, str]:
    """Whether the files pass as one unit, and what clang-tidy says."""
    with tempfile.NamedTemporaryFile("w", suffix=".cpp", dir=".") as unit:
        unit.write(unit_of(sources))
        unit.flush()
        command = ["clang-tidy", "--quiet", f"--config-file={CONFIG}", f"--checks={checks}"]
        command += [unit.name if len(sources) > 1 else sources[0], "--", *flags, "-ferror-limit=0"]
        if is_program(sources[0]):
            # Inside a namespace, `main` would have to return a value.
            command += [f"-iquote{os.path.dirname(sources[0])}", "-Wno-return-type"]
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
        half = len(together) // 2
        passes = all([check(together[:half], flags), check(together[half:], flags)])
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
            groups[group_of(source), flags_of(entry["command"])].append(source)
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        runs = [
            pool.submit(check, sources[first : first + MOST_FILES], flags)
            for (_, flags), sources in groups.items()
            for first in range(0, len(sources), MOST_FILES)
        ]
    sys.exit(0 if runs and all(run.result() for run in runs) else 1)


if __name__ == "__main__":
    main()
