"""Who can get at a file."""

import stat
from collections.abc import Mapping
from pathlib import Path

from lociq.common.files import write_atomically


def closed_folder_above(path: Path, root: Path = Path("/")) -> Path | None:
    """The outermost folder between `root` and `path` that other users may not enter."""
    folders = [f for f in reversed(path.resolve().parents) if root in f.parents]
    return next((f for f in folders if not f.stat().st_mode & stat.S_IXOTH), None)


def write_public(path: Path, content: bytes) -> None:
    """For everyone to read, whatever the umask."""
    write_atomically(path, content)
    path.chmod(0o644)


def write_private(folder: Path, files: Mapping[str, bytes]) -> None:
    """For the owner alone. A name may have one folder in it."""
    folder.mkdir(0o700, parents=True, exist_ok=True)
    for name, content in files.items():
        (folder / name).parent.mkdir(0o700, exist_ok=True)
        write_atomically(folder / name, content, 0o600)
