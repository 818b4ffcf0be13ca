"""Show that an ARM device sends the same packets as this machine: `python tools/arm_check.py`.

It trains a model on each trace, and plays the trace through the real agent: here, and under qemu
with the ARM builds of Python and NumPy, and for arm64 of Numba. It needs Debian's apt and pip,
but not root, and unpacks what they download into FOLDER, which later runs reuse.
"""

import argparse
import hashlib
import json
import os
import platform
import subprocess
import sys
import tempfile
from importlib.metadata import version
from pathlib import Path

import numpy as np

from lociq.inference.backend import load_backend
from lociq.protocol.part import DevicePart
from lociq.protocol.terms import Policy, Terms, price_code

sys.path.append(str(Path(__file__).resolve().parents[1]))
from tests.agent.talking import agent_with, packets_for

EDGE = Path(__file__).resolve().parents[1] / "edge"
TRACES = {"occupancy": [], "hydraulic": [], "gas_drift": [], "dsa_raw": ["--window", "1s"]}
TRACES |= {"fridge": [], "wall_robot": []}
MAX_ROWS = 5000
QEMU = {"arm64": ("aarch64", "cortex-a72"), "armhf": ("arm", "cortex-a7")}
BACKENDS = {"arm64": ("numpy", "numba"), "armhf": ("numpy",)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", type=Path, nargs="?", default=Path(".arm_cache"), metavar="FOLDER"
    )
    parser.add_argument("--arch", choices=QEMU, default="arm64", help="armhf is 32-bit Pi OS")
    parser.add_argument("--play", type=Path, help=argparse.SUPPRESS)  # the emulated half
    args = parser.parse_args()
    if args.play:
        print(json.dumps([platform.machine(), play_all(args.play, args.arch)]))
        return 0
    folder = args.folder.resolve() / args.arch
    emulated_python = set_up(folder, args.arch)
    with tempfile.TemporaryDirectory() as cases:
        for name, flags in TRACES.items():
            prepare(name, flags, Path(cases))
        here = play_all(Path(cases), args.arch)
        environment = {
            "PYTHONPATH": f"{EDGE}:{folder / 'site'}",
            "PYTHONDONTWRITEBYTECODE": "1",
            "NUMBA_CACHE_DIR": cases,
            "OPENBLAS_NUM_THREADS": "1",
        }
        output = subprocess.check_output(
            [*emulated_python, __file__, "--arch", args.arch, "--play", cases], env=environment
        )
    machine, there = json.loads(output)
    print(f"{platform.machine()} against {machine}")
    for case, (count, digest) in here.items():
        verdict = "the same" if there[case] == [count, digest] else "DIFFERENT"
        print(f"  {case:<28} {count:>5} packets  {digest[:12]}  {verdict}")
    return int(here != there)


def set_up(folder, arch):
    """Return the command that starts an ARM Python."""
    root, apt = folder / "root", folder / "apt"
    if not (folder / "site").exists():
        for path in (apt / "lists/partial", apt / "cache/archives/partial"):
            path.mkdir(parents=True, exist_ok=True)
        (apt / "status").touch()
        options = {
            "APT::Architecture": arch,
            "APT::Architectures": arch,
            "Dir::State::Lists": apt / "lists",
            "Dir::State::status": apt / "status",
            "Dir::Cache": apt / "cache",
        }
        apt_get = ["apt-get", "-qq", *(f"-o{key}={value}" for key, value in options.items())]
        library = "python3-numpy" if arch == "armhf" else "libstdc++6"
        run(*apt_get, "update")
        run(*apt_get, "install", "-yd", "--no-install-recommends", "python3", library)
        for package in apt.glob("cache/archives/*.deb"):
            run("dpkg", "-x", package, root)
        run("apt-get", "-qq", "download", "qemu-user-static", cwd=folder)
        run("dpkg", "-x", next(folder.glob("qemu-user-static*.deb")), folder / "qemu")
        (folder / "site").mkdir()
        if arch == "arm64":
            python = (root / "usr/bin/python3").resolve().name.removeprefix("python")
            run(
                *(sys.executable, "-m", "pip", "install", "-q", "--target", folder / "site"),
                *("--platform", "manylinux_2_28_aarch64", "--python-version", python),
                "--only-binary=:all:",
                *(f"{name}=={version(name)}" for name in ("numpy", "numba")),
            )
    machine, processor = QEMU[arch]
    libraries = ":".join(map(str, [*root.glob("usr/lib/*/blas"), *root.glob("usr/lib/*/lapack")]))
    return [
        *(folder / f"qemu/usr/bin/qemu-{machine}-static", "-cpu", processor, "-L", root),
        *("-E", f"LD_LIBRARY_PATH={libraries}", (root / "usr/bin/python3").resolve()),
    ]


def run(*words, **options):
    subprocess.run(words, check=True, **options)


def prepare(name, flags, cases):
    # The emulated half has only what a device has.
    from benchmarks.scoring import trace_path
    from lociq.model.model import Model
    from lociq.traces.read import read_traces

    lociq = [sys.executable, "-m", "lociq.cli"]
    training = ["train", trace_path(name, "train"), "-o", cases / "model", *flags]
    run(*lociq, *training, capture_output=True)
    model = Model.load(cases / "model")
    trace = read_traces([trace_path(name, "test")], remembered=model.columns, features=model.inputs)
    rows = trace.values[:MAX_ROWS].copy()
    rows[np.random.default_rng(0).random(rows.shape) < 0.01] = np.nan
    blob = np.frombuffer(model.roles[0].part.blob, np.uint8)
    np.savez(cases / f"{name}.npz", blob=blob, rows=rows, price=model.curve.best_price)


def play_all(cases, arch):
    return {
        f"{case.stem} {policy.name.lower()} {backend}": play(np.load(case), policy, backend)
        for case in sorted(cases.glob("*.npz"))
        for policy in (Policy.PUSH, Policy.PULL)
        for backend in BACKENDS[arch]
    }


def play(case, policy, backend):
    """Return the number of packets that the agent sends, and their digest."""
    part = DevicePart.unpack(case["blob"].tobytes())
    # A price far below the best makes packets many, and so makes a last-bit difference show.
    terms = Terms(1, policy, price_code(float(case["price"]) / 16))
    agent = agent_with(terms, part, load_backend(backend))
    sent = [payload for _, payload in packets_for(agent, case["rows"], MAX_ROWS)]
    return [len(sent), hashlib.sha256(b"".join(sent)).hexdigest()]


if __name__ == "__main__":
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    sys.exit(main())
