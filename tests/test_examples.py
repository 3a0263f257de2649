import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


def run(*arguments, cwd=None):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, check=True, capture_output=True, text=True).stdout


def test_first_calls():
    assert re.search(
        r"charge +google/gemini-2.5-flash +-\$0.002455 +\$9.990805\n$", run(ROOT / "examples/first_calls.py")
    )


def test_metered_stream():
    assert run(ROOT / "examples/metered_stream.py").endswith("Left this month: $0.009942\n")


def test_the_readme(tmp_path):
    code = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    assert run("-c", code, cwd=tmp_path).strip() == code.rpartition("# ")[2].strip()
