"""The ipywidgets panel. It lives in the host, so it outlasts every worker."""

import threading
from typing import Any

import ipywidgets as widgets

from ..core.notices import banner
from ..core.status import Status
from ..core.text import MimeBundle, paragraph, size
from ..hardware.device import Device
from ..host.choices import Choices
from ..host.controller import Controller
from ..host.intent import OWN_ENVIRONMENT
from ..host.view import Json
from . import render

_NO_DEVICE = "off"
_BADGE = "border:1px solid {0};border-radius:10px;padding:1px 8px;white-space:nowrap"
_STYLE = (
    "<style>.devwidget-panel table{border-collapse:collapse;line-height:1.6}"
    ".devwidget-panel td,.devwidget-panel th{padding:0 16px 0 0;vertical-align:top}"
    ".devwidget-panel th{color:var(--jp-ui-font-color2,gray);font-weight:600}</style>"
)


class Panel:
    def __init__(self, choices: Choices, controller: Controller) -> None:
        self._choices, self._controller, self._view = choices, controller, controller.view
        self._drawing = threading.local()
        self._dropdown = widgets.Dropdown(description="Device", layout={"width": "auto", "max_width": "26em"})
        self._dropdown.style.description_width = "initial"
        self._badge, self._activity, self._alerts, self._details, self._variables = (
            widgets.HTML() for _ in range(5)
        )
        self._memory = widgets.FloatProgress(max=1, layout={"width": "8em", "height": "16px"})
        self._memory_text = widgets.Label()
        self._restart = widgets.Button(
            description="Restart worker", tooltip="A new worker on the same device, with your variables"
        )
        self._apply = widgets.Button(
            description="Apply and keep variables", button_style="warning", layout={"width": "auto"}
        )
        self._where = widgets.ToggleButton(
            description="Variables", tooltip="Show which device each variable is on"
        )
        row = {"align_items": "center", "flex_flow": "row wrap", "grid_gap": "0 8px"}
        self._box = widgets.VBox(
            [
                widgets.HBox([self._dropdown, self._badge, self._memory, self._memory_text], layout=row),
                *(self._activity, self._alerts, self._details),
                widgets.HBox([self._apply, self._restart, self._where], layout=row),
                self._variables,
            ]
        ).add_class("devwidget-panel")
        self._dropdown.observe(self._chosen, "value")
        self._restart.on_click(lambda _: choices.choose("restart"))
        self._apply.on_click(lambda _: choices.choose("apply"))
        self._where.observe(lambda _: self._list_variables(), "value")
        self._listed_at: object = None
        self._view.listeners.append(self._draw)

    def bundle(self) -> MimeBundle:
        """The live panel, and the same as a table for where widgets do not run."""
        self._choices.refresh()
        self._draw(self._view.data)
        static = render.status_table(Status.from_dict(self._view.data["status"]))
        view = {"version_major": 2, "version_minor": 0, "model_id": self._box.model_id}
        return {**static, "application/vnd.jupyter.widget-view+json": view}

    def _chosen(self, change: Any) -> None:
        if not getattr(self._drawing, "now", False) and change["new"] is not None:
            self._choices.choose(change["new"])
            self._draw(self._view.data)

    def _draw(self, data: Json) -> None:
        status = Status.from_dict(data["status"])
        self._draw_dropdown(data, status)
        word, colour = (
            ("\u2744 frozen", "var(--jp-brand-color1,#1976d2)") if status.frozen else ("not frozen", "gray")
        )
        worker = f" worker {status.worker_pid}" if status.worker_pid else ""
        self._badge.value = (
            f'<span class="devwidget-badge" style="{_BADGE.format(colour)}">{word}</span>&nbsp;{worker}'
        )
        if memory := data["memory"]:
            self._memory.value = memory["used"] / memory["total"]
            self._memory_text.value = f"{size(memory['used'])} of {size(memory['total'])} {memory['of']}"
        alerts = [banner("Device", data["error"])] if data["error"] else []
        alerts += [banner(one["title"], f"{one['message']}\n{one['advice']}") for one in data["notices"]]
        self._fill(self._alerts, f'<div role="alert">{"".join(alerts)}</div>' if alerts else "")
        self._fill(self._activity, paragraph(_activity(data)))
        self._details.value = _STYLE + str(render.status_table(status, with_headline=False)["text/html"])
        self._apply.layout.display = None if status.pending else "none"
        self._restart.disabled = status.device is None
        if self._listed_at != (moment := (status.worker_pid, data["memory"])):
            self._listed_at = moment
            self._list_variables()

    def _draw_dropdown(self, data: Json, status: Status) -> None:
        options = {_NO_DEVICE: "none (host kernel)"}
        for device in map(Device.from_dict, data["devices"]):
            detail = device.name if device.usable else "unavailable"
            options[device.spec] = f"{device.spec} \u2014 {detail}"
        for kernel in data["kernels"]:
            options[f"auto --kernel {kernel}"] = f"auto \u2014 in the kernel {kernel}"
        if status.kernel:
            options[f"cpu --kernel {OWN_ENVIRONMENT}"] = "cpu \u2014 in this notebook's own environment"
        current = (data["spec"] or _NO_DEVICE).removesuffix(f" --kernel {status.kernel}")
        current = (
            "xla"
            if current == "xla:cpu" and not any(one["spec"] == "tpu" for one in data["devices"])
            else current
        )
        wish = data["queued"] or (data["switching"] or {}).get("spec")
        options.setdefault(current, current)
        self._drawing.now = True
        try:
            pairs = tuple((label, spec) for spec, label in options.items())
            if self._dropdown.options != pairs:
                self._dropdown.options = pairs
            self._dropdown.value = wish if wish in options else current
        finally:
            self._drawing.now = False

    @staticmethod
    def _fill(widget: Any, markup: str) -> None:
        widget.value, widget.layout.display = markup, None if markup else "none"

    def _list_variables(self) -> None:
        if self._where.value:
            self._controller.ask(
                "where",
                lambda found: self._fill(
                    self._variables, str(render.variable_table(found["rows"])["text/html"])
                ),
            )
        else:
            self._fill(self._variables, "")


def _activity(data: Json) -> str:
    if data["queued"]:
        return f"Queued: {data['queued']}, once the running cell has ended."
    if switching := data["switching"]:
        return f"Switching to {switching['spec']}: {switching['step']}\u2026"
    return data["summary"] or ""
