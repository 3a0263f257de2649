"""Writing the ledger's methods from the operations' declarations. Run it with `make methods`."""

import inspect
import subprocess
import sys
from collections.abc import Iterator
from importlib import import_module
from pathlib import Path
from types import ModuleType, NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

PACKAGE = Path(__file__).parents[1] / "src" / "tillbook"
_HEADER = '"""The methods of `{}`. `make methods` generates this file from the operations, so do not edit it."""\n'
_WRITE = ("idempotency_key", "actor")
_NOT_WAITED_FOR = ("close", "meter", "wrap")


class _AsyncFile:
    def __init__(self) -> None:
        self._imports = {
            "from collections.abc import AsyncIterator, Mapping, Sequence",
            "from typing import Any, Literal, Unpack",
            "from tillbook.backends.keywords import Write",
            "from tillbook.client.caller import Caller",
        }

    def text(self) -> str:
        from tillbook.engine.discovery import public_operations

        kinds = sorted(public_operations(), key=lambda kind: (kind.__module__, inspect.getsourcelines(kind)[1]))
        methods = "".join(self._method(kind) for kind in kinds if kind.spec.generates_method)
        return "\n".join([_HEADER.format("AsyncLedger"), *self._imports, "class AsyncMethods(Caller):", methods])

    def _method(self, kind: Any) -> str:
        from tillbook.engine.operation import result_type
        from tillbook.engine.reads import Page, Paged

        fields = {field.encode_name: field for field in _arguments(kind)}
        is_write = all(name in fields for name in _WRITE)
        keywords = [name for name in fields if name not in kind.spec.positional and not (is_write and name in _WRITE)]
        parameters = [self._parameter(fields[name]) for name in kind.spec.positional]
        parameters += ["*"] * bool(keywords) + [self._parameter(fields[name]) for name in keywords]
        passed = [self._name(kind), *(f"{name}={name}" for name in (*kind.spec.positional, *keywords))]
        signature = ", ".join(["self", *parameters] + ["**write: Unpack[Write]"] * is_write)
        arguments, result = ", ".join(passed + ["**write"] * is_write), result_type(kind)

        how, body = "async def", f"await self._call({arguments})"
        answer = self._name(get_args(result)[0] if get_origin(result) is Page else result)
        if issubclass(kind, Paged):
            how, answer, body = "def", f"AsyncIterator[{answer}]", f"self._all({arguments})"
        elif get_origin(result) is Page:
            answer, body = f"list[{answer}]", f"({body}).data"
        head = f"    {how} {kind.__struct_config__.tag}({signature}) -> {answer}:"
        return f'{head}\n        """{kind.__doc__}"""\n        return {body}\n\n'

    def _parameter(self, field: msgspec.structs.FieldInfo) -> str:
        annotation = self._annotation(field.type)
        if field.required:
            return f"{field.encode_name}: {annotation}"
        if isinstance(field.default, int | str | tuple) and field.default != "" and field.name != "actor":
            return f"{field.encode_name}: {annotation} = {field.default!r}"
        return f"{field.encode_name}: {annotation.removesuffix(' | None')} | None = None"

    def _annotation(self, kind: Any) -> str:
        """Spell a field's type as callers give it: with no limits, and with any sequence or mapping."""
        origin, parts = get_origin(kind), get_args(kind)
        if origin is Annotated:
            return self._annotation(parts[0])
        if origin in (Union, UnionType):
            return " | ".join(map(self._annotation, parts))
        if origin is Literal:
            return f"Literal{list(parts)}"
        if origin is tuple:
            return f"Sequence[{self._annotation(parts[0])}]"
        if origin is dict:
            return f"Mapping[{', '.join(map(self._annotation, parts))}]"
        return "Mapping[str, Any]" if issubclass(kind, msgspec.Struct) else self._name(kind)

    def _name(self, kind: type) -> str:
        if kind.__module__ != "builtins":
            self._imports.add(f"from {kind.__module__} import {kind.__name__}")
        return "None" if kind is NoneType else kind.__name__


def _arguments(kind: Any) -> Iterator[msgspec.structs.FieldInfo]:
    from tillbook.engine.command import CommandById
    from tillbook.engine.operation import NO_ARGUMENT, fields_marked
    from tillbook.engine.reads import Paged

    finds_its_account = issubclass(kind, CommandById) and "account" not in kind.__annotations__
    left_out = fields_marked(kind, NO_ARGUMENT) | ({"account"} if finds_its_account else set())
    left_out |= {"cursor", "limit"} if issubclass(kind, Paged) else set()
    return (field for field in msgspec.structs.fields(kind) if field.encode_name not in left_out)


def _sync_file() -> str:
    ledger = import_module("tillbook.client.async_ledger").AsyncLedger
    names = [name for name in dir(ledger) if not name.startswith("_") and name not in _NOT_WAITED_FOR]
    lines = [
        _HEADER.format("Ledger"),
        "from tillbook.client.async_ledger import AsyncLedger",
        "from tillbook.client.waiting import Waiter, blocking, iterating",
        "class SyncMethods(Waiter):",
    ]
    for name in names:
        adapter = "blocking" if inspect.iscoroutinefunction(getattr(ledger, name)) else "iterating"
        lines.append(f"    {name} = {adapter}(AsyncLedger.{name})")
    return "\n".join(lines)


def _update(name: str, text: str, *, only_check: bool) -> None:
    path = PACKAGE / "client" / name
    for step in (("check", "--select", "I,F401", "--fix", "--quiet"), ("format",)):
        command = [sys.executable, "-m", "ruff", *step, "--stdin-filename", str(path)]
        text = subprocess.run(command, input=text, stdout=subprocess.PIPE, text=True, check=True).stdout
    if only_check and text != path.read_text():
        raise SystemExit(f"{name} does not match the operations. Run `make methods`.")
    if not only_check:
        path.write_text(text)


def main(*, only_check: bool) -> None:
    # The package's own `__init__` imports the generated files, which may name an operation that is gone.
    sys.modules["tillbook"] = package = ModuleType("tillbook")
    package.__path__ = [str(PACKAGE)]
    _update("generated_async.py", _AsyncFile().text(), only_check=only_check)
    _update("generated_sync.py", _sync_file(), only_check=only_check)


if __name__ == "__main__":
    main(only_check="--check" in sys.argv)
