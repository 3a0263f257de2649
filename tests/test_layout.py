"""The shape of the package, where import-linter cannot hold it."""

from graphlib import TopologicalSorter
from pathlib import Path

import grimp

import tillbook

PACKAGE = Path(tillbook.__file__).parent


def test_no_modules_import_each_other_in_a_circle():
    graph = grimp.build_graph("tillbook", cache_dir=None)
    imports = {module: graph.find_modules_directly_imported_by(module) for module in graph.modules}
    assert set(TopologicalSorter(imports).static_order()) == graph.modules
