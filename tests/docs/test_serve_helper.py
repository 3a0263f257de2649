from pathlib import Path

from tillbook.cli.servers import _NEXT_STEPS


def test_serve_suggests_the_same_shell_helper_as_the_api_guide():
    printed = _NEXT_STEPS.format(url="http://127.0.0.1:8400", token="YOUR_TOKEN", about_token="")
    [helper] = [line.strip() for line in printed.splitlines() if "api()" in line]
    assert helper in (Path(__file__).parents[2] / "docs/guides/api.md").read_text().splitlines()
