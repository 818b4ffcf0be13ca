"""Looking at an output's path before the work, so that a slip costs neither time nor a file."""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

from lociq.common.errors import LociqError


def check_output(
    output: Path, flag: str, inputs: Iterable[Path | None], is_replaced: bool = False
) -> None:
    """One that `is_replaced` by a new file cannot be a pipe or a device, such as /dev/null."""
    # This raises if the name is too long. From Python 3.14 on, `is_dir` and `exists` do not.
    with suppress(FileNotFoundError, NotADirectoryError):
        output.stat()
    if output.is_dir():
        raise LociqError(f"{output} is a folder; name a file with {flag}")
    if not output.parent.is_dir():
        raise LociqError(f"there is no folder {output.parent}; make it, or change {flag}")
    if output.exists():
        if any(path and path.exists() and path.samefile(output) for path in inputs):
            raise LociqError(f"{output} is also an input, and would be lost; change {flag}")
        if is_replaced and not output.is_file():
            raise LociqError(f"{output} is no ordinary file, and would be replaced; change {flag}")
        if not os.access(output, os.W_OK):
            raise LociqError(f"{output} cannot be written; change {flag}")
        return
    try:
        TemporaryFile(dir=output.parent).close()
    except OSError as error:
        raise LociqError(f"{output} cannot be written ({error.strerror}); change {flag}") from None
