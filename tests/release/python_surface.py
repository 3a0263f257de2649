"""The promises of a package's `__all__`, and of every type that its results lead to. No module's name is in them."""

import inspect
from enum import Enum
from types import NoneType, UnionType
from typing import Annotated, Literal, Union, Unpack, get_args, get_origin, get_type_hints

from msgspec import Struct
from msgspec.structs import fields

from tests.release.promises import NULLABLE, REQUIRED, default, word
from tillbook.engine.public import is_bookkeeping

MADE_BY_USERS = {"Ledger", "AsyncLedger", "Usage"}
MEMBERS_OF_RECORDS = {"Hold.charge_id", "Usage.counts", "Priced.local_total"}
"""Their other methods and properties are for Tillbook's own rules."""

_PROTOCOLS = ("__enter__", "__aenter__")


class PythonSurface:
    def __init__(self, package):
        self.promises, self._classes = {}, {}
        for name in package.__all__:
            if inspect.isclass(value := getattr(package, name)):
                self._add_class(value)
            else:
                self._add_function(f"{name}()", value)
            self.promises[f"import {name}"] = set()
        self._fold("Ledger", into="AsyncLedger")

    def _add_class(self, kind):
        if (name := kind.__name__) in self._classes:
            assert self._classes[name] is kind, f"Two public classes are named {name}."
            return
        self._classes[name] = kind
        self.promises[name] = set()
        if issubclass(kind, Enum):
            self.promises |= {f"{name}.{member.name}": {word(repr(member.value))} for member in kind}
            return
        if issubclass(kind, Exception):
            self.promises[name] = {f"is-a={base.__name__}" for base in kind.__mro__[1:-2]}
            self.promises[name] |= {f"code={kind.code}", f"status={kind.status}"}
        private = {"code", "status"} if issubclass(kind, Exception) else set()
        if issubclass(kind, Struct):
            private = {field.name for field in fields(kind) if is_bookkeeping(field)}
        for field, hint in get_type_hints(kind).items():
            if not field.startswith("_") and field not in private:
                self.promises[f"{name}.{field}"] = self._given_back(hint)
        if name in MADE_BY_USERS:
            self.promises[f"{name}()"] = set()
            self._add_parameters(f"{name}()", kind)
        for member, value in inspect.getmembers(kind):
            function = value.fget if isinstance(value, property) else value
            if not inspect.isfunction(function) or (member.startswith("_") and member not in _PROTOCOLS):
                continue
            if issubclass(kind, Struct) and function.__qualname__ not in MEMBERS_OF_RECORDS:
                continue
            if isinstance(value, property):
                self.promises[f"{name}.{member}"] = self._given_back(get_type_hints(function)["return"])
            else:
                self._add_function(f"{name}.{member}()", function)

    def _add_function(self, subject, function):
        result = self._given_back(get_type_hints(function).get("return", object))
        if hasattr(function, "__wrapped__"):  # A blocking method has the annotations of the one that it waits for.
            result = {fact.replace("AsyncIterator", "Iterator") for fact in result}
        self.promises[subject] = result | {"awaited" if inspect.iscoroutinefunction(function) else "called"}
        self._add_parameters(subject, function)

    def _add_parameters(self, subject, function):
        is_plain_class = inspect.isclass(function) and not issubclass(function, Struct)
        hints = get_type_hints(function.__init__ if is_plain_class else function)
        parameters = [each for each in inspect.signature(function).parameters.values() if each.name != "self"]
        for position, parameter in enumerate(parameters, 1):
            hint = hints.get(parameter.name, object)
            if get_origin(hint) is Unpack:
                [options] = get_args(hint)
                for name, kind in get_type_hints(options).items():
                    required = {REQUIRED} if name in options.__required_keys__ else set()
                    self.promises[f"{subject} {name}"] = {"keyword", *required, *self._alternatives(kind)}
                continue
            facts = self._alternatives(hint)
            if parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                facts.add(f"position={position}")
            if parameter.kind in (parameter.KEYWORD_ONLY, parameter.POSITIONAL_OR_KEYWORD):
                facts.add("keyword")
            facts |= {REQUIRED} if parameter.default is parameter.empty else default(parameter.default)
            self.promises[f"{subject} {parameter.name}"] = facts

    def _given_back(self, hint):
        return {NULLABLE if fact == "None" and hint is not NoneType else fact for fact in self._alternatives(hint)}

    def _alternatives(self, hint):
        origin, parts = get_origin(hint), get_args(hint)
        if origin in (Union, UnionType):
            return set().union(*map(self._alternatives, parts))
        if origin is Annotated:
            return self._alternatives(parts[0])
        if origin is Literal:
            return {word(repr(value)) for value in parts}
        if origin:
            inside = (
                fact
                for part in parts
                if isinstance(part, type) or get_origin(part)
                for fact in self._alternatives(part)
            )
            return {f"{origin.__name__}[{fact}]" for fact in inside} or {origin.__name__}
        if inspect.isclass(hint) and hint.__module__.startswith("tillbook."):
            self._add_class(hint)
        return {"None" if hint is NoneType else getattr(hint, "__name__", "Self")}

    def _fold(self, twin, into):
        """Where two classes' methods take the same arguments, those are listed once."""
        arguments = {}
        for subject, facts in self.promises.items():
            owner, _, name = subject.partition("() ")
            if name:
                arguments.setdefault(owner, {})[name] = facts
        for owner, own in arguments.items():
            if owner.partition(".")[0] == twin and own == arguments.get(owner.replace(twin, into, 1)):
                self.promises[f"{owner}()"].add(f"arguments-of={into}")
                for name in own:
                    del self.promises[f"{owner}() {name}"]
