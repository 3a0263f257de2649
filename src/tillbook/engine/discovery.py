"""Finding the operations that the domains declare, so that no list of them is kept."""

from importlib import import_module
from pathlib import Path
from typing import Any

from tillbook.engine.operation import Operation


def public_operations() -> list[type[Operation[Any]]]:
    return [kind for kind in all_operations() if "spec" in vars(kind) and kind.spec.route]


def all_operations() -> list[type[Operation[Any]]]:
    """Import every domain's `operations`, and return the classes that they declare."""
    package = Path(__file__).parents[1]
    for file in sorted({*package.rglob("operations.py"), *package.rglob("operations/[!_]*.py")}):
        import_module(".".join(file.relative_to(package.parent).with_suffix("").parts))
    kinds: list[type[Operation[Any]]] = [Operation]
    for kind in kinds:
        kinds += kind.__subclasses__()
    return kinds
