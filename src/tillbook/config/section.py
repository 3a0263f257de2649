"""What every part of the configuration shares."""

import msgspec

from tillbook.errors import InvalidRequest


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


def invalid(problem: str) -> InvalidRequest:
    return InvalidRequest(f"Configuration: {problem}.", field="config")
