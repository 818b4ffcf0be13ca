"""A model, and its file: one that `train` wrote, or rules."""

import hashlib
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np

from lociq.common.arrays import Floats
from lociq.common.bundle import Arrays, Format
from lociq.common.errors import LociqError, MalformedError
from lociq.common.files import write_atomically
from lociq.model.rules_file import MAX_BYTES, RulesFile, write_rules
from lociq.model.rules_part import untrained_part, with_states
from lociq.protocol.part import DevicePart
from lociq.traces.trace import Columns

FORMAT = Format("model", b"LQMD", version=1, max_bytes=512 << 20)


@dataclass(frozen=True, eq=False)
class PriceCurve:
    """What each price cost and bought on held-out rows. Prices rise."""

    prices: Floats
    frames_per_reading: Floats
    accuracy: Floats
    best_price: float
    """Below this, more bytes buy nothing. It is the price when there is no budget."""

    def __post_init__(self) -> None:
        arrays = (self.prices, self.frames_per_reading, self.accuracy)
        if not (
            all(a.shape == (self.prices.size,) and np.isfinite(a).all() for a in arrays)
            and self.prices.size
            and (np.diff(self.prices, prepend=0) > 0).all()
            and 0 < self.best_price < np.inf
        ):
            raise MalformedError("a model whose price curve is damaged")


@dataclass(frozen=True, eq=False)
class Role:
    """One kind of device. A model for devices that decide alone has a single role, named ""."""

    name: str
    part: DevicePart
    weight: float = 1.0
    """The factor on this role's evidence in its group's decision."""


@dataclass(frozen=True, eq=False)
class Model:
    roles: tuple[Role, ...]
    curve: PriceCurve
    inputs: tuple[str, ...]
    """All the roles' input columns, in the order of the training trace."""
    columns: Columns = field(default_factory=Columns)
    notes: dict[str, Any] = field(default_factory=dict)
    """JSON that only the central needs, such as the recipe and how well it validated."""
    arrays: Arrays = field(default_factory=dict)
    """Arrays that only the central needs, named `<owner>.<name>`."""

    def __post_init__(self) -> None:
        if not self.roles or any(
            role.part.classes != self.classes
            or not set(role.part.columns) <= set(self.inputs)
            or not 0 <= role.weight < np.inf
            for role in self.roles
        ):
            raise MalformedError("a model whose roles do not fit together")

    @property
    def classes(self) -> tuple[str, ...]:
        return self.roles[0].part.classes

    @property
    def alarms(self) -> tuple[str, ...]:
        """The classes that cost more to miss than an ordinary one."""
        weights = self.roles[0].part.codebook.class_weight
        return tuple(name for name, weight in zip(self.classes, weights, strict=True) if weight > 1)

    @property
    def period_s(self) -> float:
        return self.roles[0].part.period_s

    @property
    def rules_text(self) -> str:
        """The rules file that it came from, or that `train` wrote. Empty for a learned model."""
        return str(self.notes.get("rules", ""))

    @property
    def fused(self) -> bool:
        return bool(self.roles[0].name)

    @cached_property
    def id(self) -> str:
        """Eight hex digits, which change with anything that bears on a decision."""
        digest = hashlib.sha256(repr(self.curve.best_price).encode())
        for role in self.roles:
            digest.update(repr((role.name, role.weight, role.part.id)).encode())
        for name in sorted(self.arrays):
            if not name.startswith("rival."):
                digest.update(self.arrays[name].tobytes())
        return digest.hexdigest()[:8]

    def pack(self) -> bytes:
        meta = {
            "roles": [[role.name, role.weight] for role in self.roles],
            "best_price": self.curve.best_price,
            "inputs": self.inputs,
            "columns": asdict(self.columns),
            "notes": self.notes,
        }
        arrays: Arrays = {
            "prices": self.curve.prices,
            "frames_per_reading": self.curve.frames_per_reading,
            "accuracy": self.curve.accuracy,
        }
        for index, role in enumerate(self.roles):
            arrays[f"part{index}"] = np.frombuffer(role.part.blob, np.uint8)
        return FORMAT.pack(meta, arrays | self.arrays)

    @classmethod
    def unpack(cls, blob: bytes) -> Self:
        meta, arrays = FORMAT.unpack(blob)
        try:
            roles = tuple(
                Role(str(name), DevicePart.unpack(arrays.pop(f"part{i}").tobytes()), float(weight))
                for i, (name, weight) in enumerate(meta["roles"])
            )
            curve = PriceCurve(
                arrays.pop("prices"),
                arrays.pop("frames_per_reading"),
                arrays.pop("accuracy"),
                float(meta["best_price"]),
            )
            columns = Columns(**meta["columns"] | {"ignore": tuple(meta["columns"]["ignore"])})
            return cls(roles, curve, tuple(meta["inputs"]), columns, dict(meta["notes"]), arrays)
        except (KeyError, TypeError, ValueError, OverflowError) as error:
            raise MalformedError(f"a damaged model ({error!r})") from error

    def save(self, path: Path) -> None:
        write_atomically(path, self.pack())

    @classmethod
    def load(cls, path: Path, may_be_rules: bool = True) -> "Model":
        """From what `train` wrote, or from a rules file."""
        with path.open("rb") as file:
            blob = file.read(min(path.stat().st_size, FORMAT.max_bytes))
        is_rules = path.suffix.lower() == ".toml" or b"[[state]]" in blob[:4096]
        try:
            if may_be_rules and is_rules and not blob.startswith(FORMAT.magic):
                from lociq.traces.files import text_of  # slow to import

                return parse_rules(text_of(blob[: 4 * MAX_BYTES], "the file"), path.parent)
            return cls.unpack(blob)
        except MalformedError as error:
            remedy = "`lociq train` writes models, and a rules file ends in .toml"
            raise LociqError(f"{path}: {error}; {remedy}") from error
        except LociqError as error:
            raise LociqError(f"{path}, {error}") from error


RULES_CURVE = PriceCurve(np.array([0.01]), np.array([0.01]), np.ones(1), 0.01)
"""Rules have no price: their delays do its work."""


def parse_rules(text: str, base: Path | Model | None = None) -> Model:
    """For the key `model`, `base` is the file's folder, or a model made of the same file before."""
    file, notes = RulesFile(text), {"rules": text}
    if file.model_path is None:
        part = untrained_part(file.states())
        return Model((Role("", part),), RULES_CURVE, part.columns, notes=notes)
    if isinstance(base, Path):
        base = _learned_model(file, base / file.model_path)
    elif base is None:
        raise file.error(("model",), "rules with a `model` must be opened as a file, beside it")
    own = base.roles[0].part
    if own.rules and not own.learned:  # `train` chose rules itself, so the two make one file
        *trained, last = RulesFile(base.rules_text).states()
        added = [state for state in file.states(own) if state.when or state.after]
        first = next((at for at, state in enumerate(added) if state.after), len(added))
        merged = write_rules([*added[:first], *trained, *added[first:], last])
        return replace(parse_rules(merged), columns=base.columns)
    learned, price = own.learned or own, own.rules and own.rules.learned_price
    part = with_states(file.states(learned), learned, price or base.curve.best_price)
    return Model((Role("", part),), RULES_CURVE, base.inputs, base.columns, notes)


def _learned_model(file: RulesFile, path: Path) -> Model:
    try:
        model = Model.load(path, may_be_rules=False)
    except (LociqError, OSError) as error:
        raise file.error(("model",), f"the model does not open ({error})") from error
    if model.fused or "onnx" in model.notes or model.roles[0].part.attachments:
        raise file.error(("model",), "rules cannot add to a group's, a cascade's or an ONNX model")
    return model
