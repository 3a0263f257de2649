"""The checks of `make installs`, on planted faults."""

import tarfile

import pytest

from tests.release.installs import junk, missing_files, undeclared_imports

FILES = ["py.typed", "server/templates/base.html", "server/static/style.css", "store/migrations/0001.sql"]


def folder_of(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


@pytest.mark.parametrize("left_out", FILES)
def test_a_file_that_is_not_installed_is_named(tmp_path, left_out):
    source = folder_of(tmp_path / "source", dict.fromkeys([*FILES[1:], "__pycache__/a.pyc"], ""))
    installed = folder_of(tmp_path / "installed", {name: "" for name in FILES if name != left_out})
    assert missing_files(source, installed) == [f"{left_out} is missing"]


def test_an_import_must_be_declared_even_if_it_happens_to_be_installed(tmp_path):
    needs = ["Py-Declared>=1", "optional; extra == 'optional'", "pytest; extra == 'dev'"]
    files = {
        "tillbook-1.dist-info/METADATA": "\nRequires-Dist: ".join(["Name: tillbook", *needs]),
        "tillbook/a.py": "import os, declared.part, optional\ndef f():\n from indirect import x\n import pytest",
    }
    for name, module in (("py_declared", "declared"), ("indirect", "indirect")):
        files[f"{name}-1.dist-info/METADATA"] = f"Name: {name}"
        files |= {f"{name}-1.dist-info/RECORD": f"{module}/__init__.py,,", f"{module}/__init__.py": ""}
    assert undeclared_imports(folder_of(tmp_path, files)) == [
        f"tillbook/a.py imports {module}, which is not a declared dependency" for module in ("indirect", "pytest")
    ]


def test_junk_in_the_sdist_is_named(tmp_path):
    strays = [".hypothesis/a.py", "src/tillbook/a.py.orig"]
    root = folder_of(tmp_path / "root", dict.fromkeys(["README.md", "src/tillbook/a.py", *strays], ""))
    with tarfile.open(sdist := tmp_path / "sdist.tar.gz", "w:gz") as archive:
        archive.add(root, "tillbook-1")
    assert junk(sdist) == [f"{name} does not belong in it" for name in strays]
