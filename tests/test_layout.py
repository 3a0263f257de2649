"""The shape of the package, where import-linter cannot hold it."""

from collections import Counter
from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import tillbook

PACKAGE = Path(tillbook.__file__).parent


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("tillbook", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules


def shipped_files():
    return [path for path in PACKAGE.rglob("*") if path.is_file() and "__pycache__" not in path.parts]


def test_no_folder_has_more_than_20_files():
    sizes = Counter(path.parent for path in shipped_files())
    assert {folder: size for folder, size in sizes.items() if size > 20} == {}


def test_no_template_hides_another():
    # A site finds a template by its name alone, in its own folder, the kit's and every domain's.
    for other_site in ("console", "portal"):
        elsewhere = PACKAGE / "server" / other_site
        names = Counter(path.name for path in PACKAGE.rglob("*.html") if elsewhere not in path.parents)
        assert [name for name, count in names.items() if count > 1] == []
