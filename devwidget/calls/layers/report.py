"""The result of a comparison by layer, and its table."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from ...core.text import MimeBundle, plural, some, table
from ..differences import FIGURES, Leaf, figures

OUTSIDE = "(outside any module)"
RANDOM = "it draws random numbers"


@dataclass
class Layer:
    """One module on one device, over all its calls."""

    device: str
    name: str
    kind: str
    """The name of the module's class."""
    calls: int = 0
    leaf: Leaf | None = None
    """The first of the module's values that differs, or else the output with the largest error."""
    doubt: str = ""
    """Why one of the module's calls could not be judged."""

    @property
    def differs(self) -> bool:
        return self.leaf is not None and not self.leaf.ok

    @property
    def ok(self) -> bool:
        return not (self.differs or self.doubt)


@dataclass
class LayerReport:
    """What the replay on one device has found."""

    device: str
    layers: list[Layer] = field(default_factory=list)
    """The modules in the order of their first calls."""
    first_difference: Layer | None = None
    """The module that differed first in time."""
    notes: list[str] = field(default_factory=list)


def layer_table(reports: Sequence[LayerReport], reference: str) -> MimeBundle:
    header = ["Device", "Module", "Class", "Calls", *FIGURES, "Verdict"]
    layers = (layer for report in reports for layer in report.layers)
    rows = map(_row, sorted(layers, key=lambda layer: not layer.differs))
    lines = (line for report in reports for line in (*_summary(report, reference), *report.notes))
    return table(header, rows, "\n".join(lines), wraps=False)


def _summary(report: LayerReport, reference: str) -> list[str]:
    modules = [layer for layer in report.layers if layer.name != OUTSIDE]
    if not modules:
        return []
    agreeing = f"{sum(layer.ok for layer in modules):,} of {plural(len(modules), 'module')} agree"
    if first := report.first_difference:
        finding = f"The first module that differs on {report.device} is {first.name} ({first.kind})."
    else:
        finding = f"No module was found to differ on {report.device}."
    lines = [f"{finding} Given the same input, {agreeing} with {reference}."]
    if any(layer.differs for layer in report.layers if layer.name == OUTSIDE):
        lines.append("The code outside the modules gave one of them another input, or other weights.")
    if doubted := [layer for layer in modules if layer.doubt and not layer.differs]:
        has_dropout = any(layer.doubt == RANDOM for layer in doubted)
        advice = " To turn dropout off, call the model's eval()." if has_dropout else ""
        lines.append(f"Not judged: {some((layer.name for layer in doubted), 3)}.{advice}")
    return lines


def _row(layer: Layer) -> list[str]:
    if layer.leaf and layer.differs:
        verdict = f"FAIL in {layer.leaf.path}: {layer.leaf.problem}"
    else:
        verdict = f"not judged: {layer.doubt}" if layer.doubt else "pass"
    shown = figures(layer.leaf) if layer.leaf and (layer.differs or layer.ok) else [""] * len(FIGURES)
    calls = "" if layer.name == OUTSIDE else f"{layer.calls:,}"
    return [layer.device, layer.name, layer.kind, calls, *shown, verdict]
