"""The device's part of a model: all that an agent downloads."""

import hashlib
import math
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lociq.common.bundle import Format
from lociq.common.errors import MalformedError
from lociq.protocol.codebook import Codebook
from lociq.protocol.limits import NoveltyLimits, SensorLimits
from lociq.protocol.rules import Rules
from lociq.protocol.timing import Memory, Timing

FORMAT = Format("device model", b"LQDP", version=1, max_bytes=64 << 20)
TIMED_FORMAT = replace(FORMAT, version=2)
"""For a part that needs hold and tick, memory or rules. An agent without them refuses it."""
LEARNED = "learned"
"""The attachment with the part to whose states the rules add their own."""
WINDOW_STATISTICS = ("mean", "std", "min", "max", "jerk")
MAX_WINDOW_VALUES = 1 << 22
MAX_WINDOW_BANDS = 64
MAX_PATIENCE = 6


def part_id(blob: bytes) -> int:
    """The 32-bit name of a packed part. 0 is kept for "no model"."""
    return int.from_bytes(hashlib.sha256(blob).digest()[:4]) or 1


def window_features(columns: tuple[str, ...], bands: int = 0) -> tuple[str, ...]:
    names = (*WINDOW_STATISTICS, *(f"band{band + 1}" for band in range(bands)))
    return tuple(f"{column}_{name}" for column in columns for name in names)


@dataclass(frozen=True, eq=False)
class DevicePart:
    columns: tuple[str, ...]
    """The names that the agent looks for in its input."""
    classes: tuple[str, ...]
    codebook: Codebook
    period_s: float
    """The usual time between two readings, or two windows."""
    window_rows: int = 0
    """Input rows per window; 0 takes each row as it is."""
    member: bool = False
    """The evidence is fused with other devices', so all of it matters, not just the winner."""
    second_opinion: bool = False
    """The central holds a better model, which needs the full reading."""
    onnx_codebook: Codebook | None = None
    """Encodes the class probabilities that `attachments["onnx"]` gives."""
    attachments: dict[str, bytes] = field(default_factory=dict)
    patience: NDArray[np.int8] | None = None
    """By held class and new class: how many times the price doubles for that change."""
    window_bands: int = 0
    """Spectral bands per column and window, which follow the column's statistics."""
    sensor_limits: SensorLimits | None = None
    novelty_limits: NoveltyLimits | None = None
    timing: Timing | None = None
    """None takes each row as a reading."""
    memory: Memory | None = None
    rules: Rules | None = None
    """These give the state. The codebook then reads that, and only carries it to the central."""

    def __post_init__(self) -> None:
        onnx, summaries = self.onnx_codebook, len(self.memory.summaries) if self.memory else 0
        valid = (
            all(map(_is_text, (*self.columns, *self.classes)))
            and 0 <= self.window_bands <= min(self.window_rows // 2, MAX_WINDOW_BANDS)
            and self.base_features * (1 + summaries) == self.codebook.features
            and (self.timing is None or len(self.timing.habits) == len(self.columns))
            and (self.memory is None or self.memory.bounds.shape[1] == self.base_features)
            and (self.rules is None or self.rules.fits(self.codebook.features, len(self.classes)))
            and (self.learned is None or self.learned.features == self.features)
            and len(self.classes) == self.codebook.classes
            and 0 < self.period_s < math.inf
            and 0 <= self.window_rows * len(self.columns) <= MAX_WINDOW_VALUES
            and (onnx is None or onnx.features == onnx.classes == len(self.classes))
            and (onnx is None or "onnx" in self.attachments)
            and (self.patience is None or _is_patience(self.patience, len(self.classes)))
            and all(limits.features == self.base_features for limits in self._limits.values())
            and (not self.sensor_limits or len(self.sensor_limits.rests) in (1, len(self.classes)))
        )
        if not valid:
            raise MalformedError("a model whose names and arrays do not fit together")

    @property
    def features_per_column(self) -> int:
        return len(WINDOW_STATISTICS) + self.window_bands if self.window_rows else 1

    @property
    def base_features(self) -> int:
        """How many of a reading's values are not memory. The input checks read these."""
        return len(self.columns) * self.features_per_column

    @property
    def features(self) -> tuple[str, ...]:
        """A reading's values: the columns, or what each gives per window, and then any memory."""
        base = (
            window_features(self.columns, self.window_bands) if self.window_rows else self.columns
        )
        return self.memory.names(base) if self.memory else base

    @cached_property
    def learned(self) -> "DevicePart | None":
        if self.rules is None or LEARNED not in self.attachments:
            return None
        return DevicePart.unpack(self.attachments[LEARNED], may_have_rules=False)

    @property
    def _limits(self) -> dict[str, SensorLimits | NoveltyLimits]:
        by_prefix = {"sensor.": self.sensor_limits, "novelty.": self.novelty_limits}
        return {prefix: limits for prefix, limits in by_prefix.items() if limits}

    @cached_property
    def blob(self) -> bytes:
        arrays = self.codebook.to_arrays()
        if self.onnx_codebook:
            arrays |= self.onnx_codebook.to_arrays("onnx.")
        if self.patience is not None:
            arrays["patience"] = self.patience
        for prefix, limits in self._limits.items():
            arrays |= limits.to_arrays(prefix)
        arrays |= {f"file.{k}": np.frombuffer(v, np.uint8) for k, v in self.attachments.items()}
        meta = {
            "columns": self.columns,
            "classes": self.classes,
            "period_s": self.period_s,
            "window_rows": self.window_rows,
            "member": self.member,
            "second_opinion": self.second_opinion,
        }
        if self.window_bands:
            meta["window_bands"] = self.window_bands
        if self.timing:
            meta["timing"] = asdict(self.timing)
        if self.rules:
            meta["rules"] = asdict(self.rules)
        if self.memory:
            arrays |= self.memory.to_arrays()
        is_timed = self.memory or self.rules or (self.timing and not self.timing.is_optional)
        return (TIMED_FORMAT if is_timed else FORMAT).pack(meta, arrays)

    @cached_property
    def id(self) -> int:
        return part_id(self.blob)

    @classmethod
    def unpack(cls, blob: bytes, may_have_rules: bool = True) -> Self:
        meta, arrays = (FORMAT if blob[4:5] == b"\1" else TIMED_FORMAT).unpack(blob)
        if "rules" in meta and not may_have_rules:
            raise MalformedError("a model with rules on top of rules")
        try:
            has_onnx = "onnx.center" in arrays
            files = {k[5:]: v.tobytes() for k, v in arrays.items() if k.startswith("file.")}
            codebook, columns = Codebook.from_arrays(arrays), tuple(meta["columns"])
            part = cls(
                columns=columns,
                classes=tuple(meta["classes"]),
                codebook=codebook,
                period_s=float(meta["period_s"]),
                window_rows=int(meta["window_rows"]),
                member=bool(meta["member"]),
                second_opinion=bool(meta["second_opinion"]),
                onnx_codebook=Codebook.from_arrays(arrays, "onnx.") if has_onnx else None,
                attachments=files,
                patience=arrays.get("patience"),
                window_bands=int(meta.get("window_bands", 0)),
                sensor_limits=SensorLimits.load(arrays, "sensor.", codebook, len(columns)),
                novelty_limits=NoveltyLimits.from_arrays(arrays, "novelty."),
                timing=Timing.from_json(meta["timing"]) if "timing" in meta else None,
                memory=Memory.from_arrays(arrays),
                rules=Rules.from_json(meta["rules"]) if "rules" in meta else None,
            )
        except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
            raise MalformedError(f"a damaged device model ({error!r})") from error
        # Another zlib may compress differently, and the id has to outlive an upgrade.
        vars(part)["blob"] = blob
        return part


def _is_text(name: object) -> bool:
    """JSON can spell half a surrogate pair, which no message or database could then take."""
    return isinstance(name, str) and not any("\ud800" <= letter <= "\udfff" for letter in name)


def _is_patience(table: NDArray[np.int8], classes: int) -> bool:
    fits = table.dtype == np.int8 and table.shape == (classes, classes)
    return fits and -MAX_PATIENCE <= table.min() <= table.max() <= MAX_PATIENCE
