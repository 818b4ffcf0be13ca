"""One file for each device: its credentials, the device's part of lociq, and a script to set up.

It is a Python zip application. The wheel in it is made from this installation's own files, so a
device gets the version that its central runs, and needs no copy of the repository.
"""

import base64
import hashlib
import io
import json
import os
import re
import zipfile
from collections.abc import Mapping
from functools import cache
from importlib import metadata, resources
from pathlib import Path

from lociq.common.files import write_atomically

DEVICE_PACKAGES = ("agent", "common", "inference", "parsing", "protocol", "transport")
_PACKAGES = (*DEVICE_PACKAGES, "cli", "deploy")
_DEVICE_EXTRAS = ("coap", "modbus", "onnx")
_WHEEL = "Wheel-Version: 1.0\nGenerator: lociq\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


def write_installer(path: Path, client_folder: Path, coap: bool) -> None:
    files = {f"client/{file.name}": file.read_bytes() for file in client_folder.iterdir()}
    files["__main__.py"] = Path(__file__).with_name("bootstrap.py").read_bytes()
    files["needs.json"] = _needs(coap)
    files[f"lociq-{metadata.version('lociq')}-py3-none-any.whl"] = _wheel()
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    write_atomically(path, _zipped(files, zipfile.ZIP_STORED), 0o600)


def give_to_sudo_user(paths: list[Path]) -> None:
    """So that whoever typed `sudo` can copy them to the devices."""
    if os.geteuid() == 0 and (uid := os.environ.get("SUDO_UID", "")).isdecimal():
        for path in paths:
            os.chown(path, int(uid), -1)


@cache
def _needs(coap: bool) -> bytes:
    by_extra: dict[str, list[str]] = {name: [] for name in ("", *_DEVICE_EXTRAS)}
    for requirement in metadata.requires("lociq") or ():
        extra = re.fullmatch(r"""(.*?) *(?:;|and) *extra == ['"](.+)['"]""", requirement)
        name, needed = (extra[2], extra[1]) if extra else ("", requirement)
        by_extra.get(name, []).append(needed)
    return json.dumps({"always": by_extra.pop(""), "extras": by_extra, "coap": coap}).encode()


@cache
def _wheel() -> bytes:
    files = {}
    for package in _PACKAGES:
        folder = Path(str(resources.files(f"lociq.{package}")))
        for file in sorted(folder.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts:
                files[f"lociq/{package}/{file.relative_to(folder)}"] = file.read_bytes()
    installed = metadata.distribution("lociq")
    info = f"lociq-{installed.version}.dist-info"
    for name in ("METADATA", "entry_points.txt"):
        files[f"{info}/{name}"] = (installed.read_text(name) or "").encode()
    files[f"{info}/WHEEL"] = _WHEEL.encode()
    record = [
        f"{name},sha256={_digest(content)},{len(content)}\n" for name, content in files.items()
    ]
    files[f"{info}/RECORD"] = "".join([*record, f"{info}/RECORD,,\n"]).encode()
    return _zipped(files, zipfile.ZIP_DEFLATED)


def _digest(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).decode().rstrip("=")


def _zipped(files: Mapping[str, bytes], compression: int) -> bytes:
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", compression) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return buffer.getvalue()
