"""The ids that the server gives to requests. Each has its time, which is all that remains of a refused request."""

import random
import re
import time
from datetime import datetime

from tillbook.db.records import time_of

_OWN = re.compile(r"req_[0-9a-f]{27}")


def new_request_id() -> str:
    return f"req_{time.time_ns() // 1000 << 56 | random.getrandbits(56):027x}"


def has_own_form(id: str) -> bool:
    """No caller may choose such an id, because a `meter` bills nothing for an answer that has a proxied call's."""
    return _OWN.fullmatch(id) is not None


def time_of_request(id: str) -> datetime | None:
    """Return when a request arrived, if the server made its id."""
    return time_of(id) if has_own_form(id) else None
