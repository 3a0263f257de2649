"""mutmut's mutants of each function, as source text that can be swapped into a running process."""

import ast
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from hashlib import blake2b
from itertools import takewhile
from operator import eq
from pathlib import Path

PACKAGE = Path(__file__).parents[2] / "src" / "tillbook"

_PURE = ("**/rules.py", "**/rules/*.py", "core/batches/needs.py", "pricing/*.py", "money/*.py")
_OPERATIONS = ("**/operations.py", "**/operations/*.py")
_PURE_METHODS = ("apply", "needs")

_CONTEXT = 4
"""How many words on each side of a change help to name it."""


@dataclass
class Mutant:
    change: str
    """Such as `if amount [> → >=] 0:`. It has no line number, so it outlasts edits nearby."""
    source: str
    lines: range
    """Counted from the function's `def`."""
    is_wording: bool
    """It pads the message of a raised error, or changes its letter case."""


@dataclass
class Function:
    file: str
    qualname: str
    line: int
    source: str
    mutants: list[Mutant] = field(default_factory=list)

    @property
    def name(self) -> str:
        return f"{self.file.removesuffix('.py').replace('/', '.')}.{self.qualname}"


def fingerprint(text: str) -> str:
    return blake2b(text.encode(), digest_size=8).hexdigest()


def files(patterns: tuple[str, ...] = _PURE + _OPERATIONS) -> list[Path]:
    return sorted({path for pattern in patterns for path in PACKAGE.glob(pattern)})


def functions_in(path: Path) -> list[Function]:
    import libcst
    from mutmut.mutation.file_mutation import create_mutations

    # mutmut passes over decorated functions, since it cannot wrap them. Here they count too.
    text = re.sub(r"(?m)^ *@.*$", "", path.read_text())
    lines, tree = text.splitlines(keepends=True), ast.parse(text)
    is_pure = path in files(_PURE)
    definitions = [(name, node) for name, node in _definitions(tree) if is_pure or node.name in _PURE_METHODS]
    if not definitions:
        return []
    module, mutations, *_ = create_mutations(str(path), text)
    messages, found = _messages_in(tree), []
    for qualname, node in definitions:
        body = lines[node.lineno - 1 : node.end_lineno]
        function = Function(path.relative_to(PACKAGE).as_posix(), qualname, node.lineno, "".join(body))
        seen = Counter[str]()
        for mutation in mutations:
            span, old, new = mutation.source_span, mutation.original_node, mutation.mutated_node
            if not node.lineno <= span.start_line <= node.end_lineno:
                continue
            first, last = span.start_line - node.lineno, span.end_line - node.lineno
            if parentheses := len(getattr(old, "lpar", ())):  # They lie outside the span.
                new = new.with_changes(lpar=new.lpar[parentheses:], rpar=new.rpar[:-parentheses])
            code = module.code_for_node(new)
            if isinstance(new, libcst.Match):
                code = code.strip().replace("\n", "\n" + " " * span.start_column)
            before = "".join(body[:first]) + body[first][: span.start_column]
            after = body[last][span.end_column :] + "".join(body[last + 1 :])
            change = _in_words(function.source, before + code + after)
            seen[change] += 1
            function.mutants.append(
                Mutant(
                    change + (f" #{seen[change]}" if seen[change] > 1 else ""),
                    before + code + after,
                    range(first, last + 1),
                    isinstance(old, libcst.SimpleString) and (span.start_line, span.start_column) in messages,
                )
            )
        found.append(function)
    return found


def _definitions(scope: ast.Module | ast.ClassDef, prefix: str = "") -> Iterator[tuple[str, ast.FunctionDef]]:
    for node in scope.body:
        if isinstance(node, ast.FunctionDef):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _definitions(node, f"{prefix}{node.name}.")


def _messages_in(tree: ast.Module) -> set[tuple[int, int]]:
    """Where the literal is, in each `raise Error("…")`."""
    calls = (node.exc for node in ast.walk(tree) if isinstance(node, ast.Raise) and isinstance(node.exc, ast.Call))
    firsts = (call.args[0] for call in calls if call.args)
    return {(first.lineno, first.col_offset) for first in firsts if isinstance(first, ast.Constant)}


def _in_words(original: str, mutated: str) -> str:
    old, new = (re.findall(r" ?(?:\w+|[<>=!+*/|&-]+|\S)", " ".join(text.split())) for text in (original, mutated))
    start = _shared(old, new)
    same = _shared(old[start:][::-1], new[start:][::-1])
    stop = len(old) - same
    parts = old[max(0, start - _CONTEXT) : start], old[start:stop], new[start : len(new) - same], old[stop:][:_CONTEXT]
    return "{} [{:.60} → {:.60}] {}".format(*("".join(part).strip() for part in parts)).strip()


def _shared(one: list[str], other: list[str]) -> int:
    """How many words they begin with in common."""
    return sum(takewhile(bool, map(eq, one, other)))
