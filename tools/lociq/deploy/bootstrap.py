"""Install lociq on this device, check it, and run its agent as a service.

    sudo python3 DEVICE.pyz --input iio:bme280

Any flag of `lociq install agent` may follow.
"""

# This is the __main__.py of a device's installer. It runs before lociq is there, so it imports
# only the standard library, and starts under any Python 3 to say which one it needs.

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import zipfile
from importlib.util import find_spec
from pathlib import Path

NEEDED_PYTHON = (3, 11)
COMMAND_LINK = Path("/usr/local/bin/lociq")
DEFAULT_VENV = Path("/opt/lociq")


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter, allow_abbrev=False
    )
    parser.add_argument("--input", action="append", required=True, metavar="SPEC", help="a sensor")
    parser.add_argument("--venv", type=Path, default=DEFAULT_VENV, help="default: %(default)s")
    parser.add_argument("--extra", action="append", default=[], help="such as onnx or modbus")
    parser.add_argument("--no-doctor", action="store_true", help="install even if a check fails")
    options, flags = parser.parse_known_args()
    if sys.version_info < NEEDED_PYTHON:
        sys.exit("lociq needs Python 3.11 or later, which Raspberry Pi OS has from Bookworm on")
    if options.venv == DEFAULT_VENV and os.geteuid():
        sys.exit("installing a service needs root; run the same command with sudo")
    os.umask(0o022)  # the service's own user must be able to read the venv
    with tempfile.TemporaryDirectory() as scratch, zipfile.ZipFile(sys.argv[0]) as archive:
        archive.extractall(scratch)
        lociq = _install_lociq(options.venv.absolute(), Path(scratch), options.extra)
        flags += [f"--input={spec}" for spec in options.input]
        flags += [] if options.no_doctor else ["--doctor"]
        _run(*lociq, "install", "agent", "--settings", f"{scratch}/client/settings.toml", *flags)
    print(f"{sys.argv[0]} holds this device's credentials: delete it")


def _install_lociq(venv: Path, unpacked: Path, extras: "list[str]") -> "list[str]":
    """Return the words that start the command."""
    python, [wheel] = str(venv / "bin/python"), unpacked.glob("*.whl")
    needs = json.loads((unpacked / "needs.json").read_text())
    # A 32-bit system on a 64-bit kernel tells pip that it is aarch64, for which Numba is wanted.
    is_32_bit = sys.maxsize < 1 << 32
    extras = [*extras, "coap"] if needs["coap"] else extras
    if is_32_bit and (refused := {"coap", "onnx"}.intersection(extras)):
        sys.exit(
            f"{' and '.join(refused)} cannot be installed: lakers and onnxruntime have no wheels"
            " for a 32-bit system. Use the 64-bit Pi OS, or else MQTT and a model without ONNX"
        )
    if not Path(python).exists():
        lacking = [] if find_spec("ensurepip") else ["python3-venv"]
        if is_32_bit and not find_spec("numpy"):
            lacking.append("python3-numpy")
        if lacking and shutil.which("apt-get"):
            _run("apt-get", "update")
            _run("apt-get", "install", "--yes", *lacking)
        _run(
            sys.executable,
            "-m",
            "venv",
            *(["--system-site-packages"] if is_32_bit else []),
            str(venv),
        )
    if unknown := set(extras) - set(needs["extras"]):
        sys.exit(f"there is no extra {unknown.pop()}; there are {', '.join(needs['extras'])}")
    wanted = needs["always"] + [name for extra in extras for name in needs["extras"][extra]]
    pip = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
    _run(*pip, *(name for name in wanted if not (is_32_bit and name.startswith("numba"))))
    if any(venv.glob("lib/*/site-packages/lociq/service")):
        print(f"keeping the whole lociq that is in {venv}, since a central may run on it")
    else:
        _run(*pip, "--no-deps", "--force-reinstall", str(wheel))
    if venv == DEFAULT_VENV and not os.path.lexists(COMMAND_LINK):
        COMMAND_LINK.symlink_to(venv / "bin/lociq")
    return [python, "-P", "-m", "lociq.cli"]


def _run(*words: str) -> None:
    if subprocess.run(words).returncode:
        sys.exit("that step failed; mend what it says, and run the same command again")


if __name__ == "__main__":
    main()
