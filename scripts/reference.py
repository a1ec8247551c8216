#!/usr/bin/env python3
"""Writes docs/reference.md from the public headers, which clang-format must have laid out."""

import argparse
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
INCLUDE = ROOT / "include/spool"
PAGE = ROOT / "docs/reference.md"
WIDTH = 110

LEADING_HEADERS = ["tensor.hpp", "detail/operand.hpp", "factories.hpp"]
# The one class in spool::detail whose members users call.
PUBLIC_BASE = "Methods"

INTRODUCTION = """# C++ reference

`scripts/reference.py` makes this page from the headers. `<spool/spool.hpp>` includes all of them
but `distributed.hpp`, `dlpack.hpp` and `paddle.hpp`. Names are in `spool::` unless a namespace is
shown. Private members are left out. A layer is called as `layer(x)`, which runs its `forward`. The
types below are internal, so do not name them.

| Type | Stands for |
| --- | --- |
| `auto`, in an elementwise op | a `Tensor`, an `Expr` or a C++ number |
| `Operand` | a `Tensor` or a C++ number |
| `Number`, `Element` | a C++ number, real or complex; one whose bytes are those of a dtype |
| `Literal` | a number, or nested braces of numbers |
| `OfTensor`, `OfTensors` | a function of one `Tensor`; of a vector of them |
| `Layer` | a module, or a function from `Tensor` to `Tensor` |
| `Traced` | an `Expr` |
| `Strides` | a `Shape`, or what converts to one |
| `Contiguous` | a span or an array |
| `GeneratorReference` | a `Generator` |
| `ForEachTensor` | one dimension, or braces with one for each tensor |
"""

TOKEN = re.compile(
    r"""//.*|^\#.*|^\ *(?:public|protected|private):|"(?:\\.|[^"\\])*"|[\w:]+|\s|.""", re.MULTILINE
)
SCOPE = re.compile(r"(?:template <.*?> )?(namespace|class|struct|enum class) ([\w:]+)")
# Declarations that tell a user nothing, unless a comment explains them.
ROUTINE = re.compile(
    r"^~|^friend \S+( \S+)?$|^using \w+::operator|^inline \S+ \w+::|detail::\w+State"
    r"|^(?P<type>\w+)(& operator=)?\((const )?(?P=type)&{0,2}( other)?\)"
)
SHORTER_SPELLINGS = [
    (r"\b(SPOOL_API|SPOOL_YIELDING_API|inline|friend) |\[\[nodiscard]] | noexcept| = default", ""),
    (r"\) : .*", ")"),
    (r"detail::(Callable<\w+>|FunctionLayer|Container|Recurrent\b)", "Module"),
    (r"std::(u?int\d+_t|size_t)|detail::", r"\1"),
    (r"std::numeric_limits<int64_t>::max\(\)", "INT64_MAX"),
]


@dataclass
class Statement:
    head: str
    body: str | None = None
    remark: str = ""


def statements(source: str) -> Iterator[Statement | str]:
    """The outermost statements, and between them the doc comments and access specifiers."""
    head, depth, body_start = "", 0, None
    for match in TOKEN.finditer(source):
        token = match[0]
        # Braces that initialise follow a name directly, or an equals sign.
        if token == "{" and depth == 0 and re.search(r"[^=\s]\s+$", head):
            body_start = match.end()
        depth += (token in "({") - (token in ")}")
        if body_start is not None and depth > 0:
            continue
        if body_start is not None or (token == ";" and depth == 0):
            body = None if body_start is None else source[body_start : match.start()]
            remark = re.compile(r" *///< (.*)").match(source, match.end())
            if head := " ".join(head.split()).replace("( ", "("):
                yield Statement(head, body, remark[1] if remark else "")
            head, body_start = "", None
        elif re.match(r"///( |$)| *(public|protected|private):$", token):
            yield token.strip()
        elif not token.startswith(("//", "#")):
            head += token


def shortened(head: str) -> str:
    for pattern, replacement in SHORTER_SPELLINGS:
        head = re.sub(pattern, replacement, head)
    # A template whose parameters are only deduced, each from one argument, reads better with auto.
    if template := re.match(r"template <((?:class \w+(?:, )?)+)> (?:requires .*?> )?(.*\))", head):
        names = "|".join(re.findall(r"class (\w+)", template[1]))
        plain = re.sub(rf"^(Result<.*?>|({names}))(?= )", "auto", head[template.start(2) :])
        plain = re.sub(rf"(const )?\b({names})&{{0,2}} ", "auto ", plain)
        if not re.search(rf"\b({names})\b", plain):
            return plain
    return head.removeprefix("template <class = void> ")


def documented(comment: list[str], declaration: list[str]) -> list[str]:
    """The comment goes beside a declaration of one line if it fits, and else above."""
    beside = f"{declaration[0]}  // {' '.join(comment)}"
    if comment and len(declaration) == 1 and len(beside) <= WIDTH:
        return [beside]
    return [f"// {line}".rstrip() for line in comment] + declaration


def block(head: str, members: list[str]) -> list[str]:
    if len(members) < 2 and "//" not in "".join(members):
        return [" ".join([head, "{", *members, "};"])]
    indent = {"": "", "protected:": " "}
    return [f"{head} {{", *(indent.get(line, "  ") + line for line in members), "};"]


def declaration_lines(statement: Statement, namespace: str) -> list[str]:
    head, body = shortened(statement.head), statement.body
    scope = SCOPE.match(head)
    if not scope or body is None:
        op = re.search(r'<"(\w+)">', body or "") if "operator" in head else None
        return [f"{head} {{ /* {op[1]} */ }}" if op else f"{head};"]
    if scope[1] == "enum class":
        if "///<" not in body:
            return [f"{head} {{ {' '.join(body.split()).rstrip(',')} }};"]
        values = body.replace("///<", "//").strip().split("\n")
        return block(head, [value.strip() for value in values])
    if scope[1] != "namespace":
        return block(head, outline(body, namespace, visible=scope[1] == "struct"))
    inner = f"{namespace}::{scope[2]}".removeprefix("::")
    members = outline(body, inner)
    if inner in ("spool", "spool::detail") or not members:
        return members
    return [f"namespace {inner.removeprefix('spool::')} {{", *members, "}"]


def is_public(statement: Statement, namespace: str) -> bool:
    scope = SCOPE.match(statement.head.replace("SPOOL_API ", ""))
    if not namespace:
        return scope is not None and scope[1] == "namespace"
    if scope and statement.body is None:
        return False
    return namespace != "spool::detail" or (scope is not None and scope[2] == PUBLIC_BASE)


def outline(source: str, namespace: str = "", visible: bool = True) -> list[str]:
    """The declarations that a user may call, with their comments and without their bodies."""
    lines: list[str] = []
    comment: list[str] = []
    in_group = False
    for item in statements(source):
        if isinstance(item, Statement):
            explained = comment or in_group or not ROUTINE.search(item.head)
            if visible and explained and is_public(item, namespace):
                inside = namespace if item.head.startswith("namespace") else "class"
                if declaration := declaration_lines(item, inside):
                    lines += documented([item.remark] if item.remark else comment, declaration)
            comment = []
        elif item.endswith(":") and not item.startswith("///"):
            visible = item != "private:"
            if item == "protected:":
                lines.append(item)
        elif item in ("/// @{", "/// @}"):
            in_group = item == "/// @{"
            lines += ["", *(f"// {line}" for line in comment)]
            comment = []
        else:
            comment.append(item[4:].removeprefix("@name "))
    while lines and lines[-1] in ("", "protected:"):
        lines.pop()
    return lines


def section(header: str) -> str:
    source = (INCLUDE / header).read_text(encoding="utf-8")
    code = re.sub(r"\n{3,}", "\n\n", "\n".join(outline(source))).strip()
    if not code:
        return ""
    notes = re.findall(r"(?m)((?:^//.*\n)+)\n", source[: source.index("namespace spool")])
    prose = "".join(re.sub(r"(?m)^// ?", "", note) + "\n" for note in notes)
    return f"## {header}\n\n{prose}```cpp\n{code}\n```\n"


def page() -> str:
    found = sorted(path.relative_to(INCLUDE).as_posix() for path in INCLUDE.rglob("*.hpp"))
    sections = {name: text for name in LEADING_HEADERS + found if (text := section(name))}
    links = (f"[{name[:-4]}](#{re.sub('[./]', '', name)})" for name in sections)
    return "\n".join([INTRODUCTION, ", ".join(links) + "\n", *sections.values()])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="only fail if the page is out of date")
    if not parser.parse_args().check:
        PAGE.write_text(page(), encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != page():
        sys.exit("docs/reference.md is out of date: run scripts/reference.py")


if __name__ == "__main__":
    main()
