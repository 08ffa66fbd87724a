"""How long a collective must take on the links between the devices."""

import re
from functools import lru_cache
from typing import NamedTuple

from hloscope.cards import CARDS
from hloscope.meshes.groups import Partners

_NODE = 8  # GPUs that an HGX or DGX board joins by NVLink
_WITHOUT_SWITCH = re.compile(r"PCIE|NVL\b", re.IGNORECASE)


class Link(NamedTuple):
    name: str
    bandwidth: int  # bytes a second that one device can send

    def carries(self, partners: Partners, devices: int) -> bool:
        """Whether they are within a node. Nothing tells what network joins the nodes."""
        return devices <= _NODE or _NODE % partners.block == 0


def card_of(hardware: str) -> str | None:
    """The key in `CARDS` of the SXM card that a session compiles for."""
    named = (name for name in CARDS if re.search(rf"\b{name}\b", hardware, re.IGNORECASE))
    return None if _WITHOUT_SWITCH.search(hardware) else next(named, None)


@lru_cache(maxsize=16)
def link_of(hardware: str) -> Link | None:
    if not (name := card_of(hardware)):
        return None
    card = CARDS[name]
    per_link = (50 if card.capability >= 100 else 25) * 10**9  # each way
    return Link(f"the {name.upper()}'s NVLink", card.nvlinks * per_link)


def sent_bytes(kind: str, result_bytes: int, group: int | None) -> int | None:
    """What one device must send, by the factors of NCCL's bus bandwidth."""
    if kind == "collective-permute":
        return result_bytes
    if not group or kind == "ragged-all-to-all":  # whose sizes are data
        return None
    if kind == "reduce-scatter":
        return result_bytes * (group - 1)
    if kind in ("collective-broadcast", "collective-reduce"):
        return result_bytes * (group > 1)
    return (2 if kind == "all-reduce" else 1) * result_bytes * (group - 1) // group
