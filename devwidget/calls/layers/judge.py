"""How a module's tensor differs from the recorded one."""

from dataclasses import dataclass, replace

from ..differences import Leaf, compare_leaf
from .torch_modules import Contents, Layers

_PIECE_BYTES = 4 << 20  # comparing takes some twenty times the memory of what is compared


@dataclass(frozen=True)
class Judge:
    """The standard by which one device's tensors are measured."""

    device: str
    device_type: str
    """The type of device on which the modules are meant to compute."""
    rtol: float | None
    atol: float | None

    def identical(self, path: str, contents: Contents) -> Leaf:
        return Leaf(self.device, path, True, contents.shape, contents.dtype, 0, 0)

    def compare(self, layers: Layers, path: str, actual: Contents, expected: Contents) -> Leaf:
        unlike = Leaf(self.device, path, False, actual.shape, actual.dtype)
        if actual.shape != expected.shape:
            return replace(unlike, problem=f"the reference has shape {expected.shape}")
        if actual.dtype != expected.dtype:
            return replace(unlike, problem=f"the reference has dtype {expected.dtype}")
        pieces = []
        for start in range(0, actual.data.nbytes, _PIECE_BYTES):
            ours, theirs = (
                layers.elements(side.dtype, side.data[start : start + _PIECE_BYTES])
                for side in (actual, expected)
            )
            # A sum of large terms may be near zero, and still has their rounding error.
            pieces.append(
                compare_leaf(self.device, path, ours, theirs, self.rtol, self.atol, scales_atol=True)
            )
        return replace(
            min(pieces, key=lambda piece: piece.ok),
            shape=actual.shape,
            max_abs=max(piece.max_abs or 0 for piece in pieces),
            max_rel=max(piece.max_rel or 0 for piece in pieces),
            correlation=pieces[0].correlation if len(pieces) == 1 else None,
            nan_mismatches=sum(piece.nan_mismatches for piece in pieces),
            inf_mismatches=sum(piece.inf_mismatches for piece in pieces),
        )
