"""`make snapshots` and `make stored`. `stored FOLDER` writes there instead, as a trial."""

import sys
from pathlib import Path

from tests.release import promises
from tests.release.surfaces import SNAPSHOTS, SURFACES

match sys.argv[1:]:
    case ["snapshots"]:
        for name, surface in SURFACES.items():
            promises.update(SNAPSHOTS / f"{name}.txt", surface(), promises.CHANGELOG.read_text("utf-8"))
    case ["stored", *folder]:
        from tests.release.writer import write_release

        write_release(*map(Path, folder))
    case _:
        sys.exit("Say snapshots or stored.")
