"""What the central has to keep for a device of protocol version 1, beyond its shadow."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Self

from lociq.protocol.frames import Stamp
from lociq.protocol.terms import Policy
from lociq.protocol.v1 import V1History, V1Recall, V1Terms

MAX_MISSING_SPANS = 256


@dataclass(slots=True)
class V1Session:
    terms: V1Terms = field(default_factory=lambda: V1Terms(Policy.PUSH, 0))
    """As far as the central knows. The credit errs on the high side."""
    missing: list[V1Recall] = field(default_factory=list)
    """Spans of the stream that held changes which never arrived."""
    recall_due: bool = False

    @classmethod
    def load(cls, saved: Mapping[str, Any]) -> Self:
        terms = V1Terms(
            Policy(saved["policy"]), saved["price_code"], saved["credit"], saved["toll"]
        )
        spans = json.loads(saved["missing"] or "[]")
        return cls(terms, [V1Recall(Stamp(*after), Stamp(*through)) for after, through in spans])

    def save(self) -> dict[str, Any]:
        """Under the names that the first release gave its columns."""
        saved = dict(zip(("policy", "price_code", "credit", "toll"), self.terms, strict=False))
        return saved | {"missing": json.dumps(self.missing)}

    def note_missing(self, after: Stamp, through: Stamp) -> None:
        if through > after:
            self.missing.append(V1Recall(after, through))
            del self.missing[:-MAX_MISSING_SPANS]

    def settle(self, history: V1History) -> bool:
        """Strike off what `history` covers. False if it was not what is missing."""
        if not self.missing or history.after != self.missing[0].after:
            return False
        if history.through >= self.missing[0].through:
            del self.missing[0]
        else:
            self.missing[0] = self.missing[0]._replace(after=history.through)
        return history.through > history.after
