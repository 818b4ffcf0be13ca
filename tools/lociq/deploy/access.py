"""Whether a service's own user can get at a file."""

import stat
from pathlib import Path


def closed_folder_above(path: Path) -> Path | None:
    """The outermost folder on the way to `path` that other users may not enter."""
    folders = reversed(path.resolve().parents)
    return next((f for f in folders if not f.stat().st_mode & stat.S_IXOTH), None)
