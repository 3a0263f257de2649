"""The parameters of a query that is put together from parts."""


class Parameters(list[object]):
    def place(self, value: object) -> str:
        """Add a value, and return what stands for it in the SQL."""
        self.append(value)
        return f"${len(self)}"


def places(count: int, first: int = 1) -> str:
    """Return what stands for a list of texts after `in`, such as `$2, $3`. SQL has no empty list."""
    return ", ".join(f"${number}" for number in range(first, first + count)) or "''"
