import tests  # noqa: F401 - It keeps the spools out of the real state folder.
