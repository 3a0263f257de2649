from tests.in_memory.fixtures import till  # noqa: F401
