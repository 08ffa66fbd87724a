"""What was decided about two kernels, and in which words."""

from dataclasses import dataclass


@dataclass(frozen=True)
class FusionVerdict:
    """The outcome for a pair of kernels, named by the instructions where they meet.

    The two names are the pair that `Options.forced_fusions` and `forbidden_fusions` take.
    Times are None where no single kernel could be planned.
    """

    producer: str
    consumer: str
    fused: bool
    rule: str
    reason: str
    separate_seconds: float | None = None
    fused_seconds: float | None = None

    @property
    def can_force(self) -> bool:
        return not self.fused and self.fused_seconds is not None


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:,.2f} ms" if seconds >= 1e-3 else f"{seconds * 1e6:.2f} µs"
