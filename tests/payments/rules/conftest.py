from tests.in_memory.fixtures import in_memory, till  # noqa: F401
