"""A body with an odd value in it. Only the argument that has the value is refused, so a batch's other commands run."""

from contextlib import suppress
from typing import Any

from tillbook.errors import InvalidRequest
from tillbook.providers import odd_json
from tillbook.providers.wire import items
from tillbook.web.wire import parse_object

FROM_A_PROVIDER = ("request", "response")
"""The arguments that are only counted and never stored, so that their odd values can be replaced."""


class Odd:
    """A placeholder for an argument that cannot be stored as it was sent."""


def parse_arguments(body: bytes | bytearray) -> dict[str, Any]:
    try:
        return parse_object(body)
    except InvalidRequest:
        with suppress(ValueError):
            if isinstance(arguments := odd_json.decode(body), dict):
                return _marked(arguments)
        raise


def parse_shallow_arguments(body: bytes | bytearray) -> dict[str, Any]:
    """Parse arguments that will pass between processes, which takes more of the stack than parsing them does."""
    arguments = parse_arguments(body)
    return _marked(odd_json.decode(body)) if odd_json.is_too_deep(arguments) else arguments


def _marked(arguments: dict[str, Any]) -> dict[str, Any]:
    commands: list[Any] = items(arguments, "commands")
    for command in commands or [arguments]:
        for name in list(command):
            value = command.pop(name)
            cleaned = odd_json.cleaned(value)
            command[odd_json.cleaned(name)] = cleaned if name in FROM_A_PROVIDER or cleaned == value else Odd()
    return arguments


def refuse_odd(arguments: dict[str, Any]) -> None:
    for name, value in arguments.items():
        if type(value) is Odd:
            raise InvalidRequest(f"{name} has a number out of range, or text that is not valid Unicode.", field=name)
