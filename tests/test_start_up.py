"""A program that imports the library does not wait for what only a shell, a server or a rail needs."""

import subprocess
import sys

from tillbook.payments.rails.registry import CLASSES


def test_importing_the_library_loads_no_shell_driver_or_rail():
    script = "import sys, tillbook; print(*sys.modules)"
    loaded = set(subprocess.check_output([sys.executable, "-c", script], text=True).split())
    libraries = {"typer", "rich", "jinja2", "aiohttp", "starlette", "asyncpg", "genai_prices", "importlib.metadata"}
    assert "tillbook.payments.rails.registry" in loaded
    assert loaded & {*libraries, *(f"tillbook.payments.rails.{name}" for name in CLASSES)} == set()
