"""Comparing a message by its figures and names, so that its sentences can be reworded."""

import re


class naming:
    """Equal to a message that has these parts, in order and whole: "$1.00" is not in "-$1.00"."""

    def __init__(self, *parts):
        self._parts = tuple(map(str, parts))

    def __eq__(self, message):
        whole = (rf"(?<![\w$-])(?<!\d[.,]){re.escape(part)}(?!\w|[.,]\d)" for part in self._parts)
        return isinstance(message, str) and bool(re.search(".*".join(whole), message, re.DOTALL))

    def __repr__(self):
        return f"naming{self._parts}"
