"""Importing this package moves the state folder, so that no test, snippet or benchmark touches the user's spools."""

import os
import tempfile
from pathlib import Path

_state = tempfile.TemporaryDirectory(prefix="tillbook-state-", ignore_cleanup_errors=True)
STATE_FOLDER = Path(_state.name)
os.environ["XDG_STATE_HOME"] = _state.name
