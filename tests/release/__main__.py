"""`make snapshots` and `make stored`."""

import sys

from tests.release import promises
from tests.release.surfaces import SNAPSHOTS, SURFACES

match sys.argv[1:]:
    case ["snapshots"]:
        for name, surface in SURFACES.items():
            promises.update(SNAPSHOTS / f"{name}.txt", surface(), promises.CHANGELOG.read_text("utf-8"))
    case ["stored"]:
        from tests.release.writer import write_release

        write_release()
    case _:
        sys.exit("Say snapshots or stored.")
