"""`[portal]`"""

import pytest
from typer.testing import CliRunner

from tests.postgres_server import free_port
from tests.server.pages.browser import Browser
from tests.servers import serving
from tillbook.cli.main import app


@pytest.mark.parametrize(("color", "text"), [("#fe0", "#000"), ("#0F766E", "#fff")])
def test_the_portal_has_the_operators_name_logo_and_colour(url, tmp_path, color, text):
    (logo := tmp_path / "logo.SVG").write_text("<svg/>")
    with serving(url, {"portal": {"name": "Example AI", "logo": str(logo), "color": color}}) as server:
        page, css, image = (Browser(server).open(f"/portal{path}") for path in ("", "/brand.css", "/logo"))
    assert ("Example AI" in page.text, "/portal/logo" in page.links) == (True, True)
    assert f"--accent: {color}; --on-accent: {text};" in css.response.text
    assert (image.response.text, image.response.headers["content-type"]) == ("<svg/>", "image/svg+xml")
    assert image.response.headers["content-security-policy"].endswith("sandbox")


@pytest.mark.parametrize(
    ("setting", "why"),
    [
        ('color = "red; }"', "color must be written like"),
        ('colour = "#fff"', "colour"),
        ('name = ""', "portal.name"),
        ('logo = "http://127.0.0.1/logo.png"', "logo must be the path"),
        ('logo = "logo.html"', "logo must be the path"),
        ('logo = "missing.png"', "cannot read portal.logo, missing.png"),
    ],
)
def test_a_bad_setting_stops_the_start_and_is_named(url, tmp_path, monkeypatch, setting, why):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tillbook.toml").write_text(f"[portal]\n{setting}\n")
    result = CliRunner().invoke(app, ["--database", url, "serve", "--port", str(free_port())], catch_exceptions=False)
    assert (result.exit_code, why in result.output, "starting" in result.output) == (1, True, False)
