"""The ipywidgets panel. It lives in the host, so it outlasts every worker."""

import threading
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets

from ..carry.devices.where import Location
from ..core.notices import banner
from ..core.protocol import Json
from ..core.status import Status
from ..core.text import MimeBundle, paragraph, progress_bar, size
from ..host.menu import OFF, STAY
from ..host.relay.choices import Choices
from ..host.session.session import Session
from ..host.view import View
from ..worker.requests.queries import Locate
from . import render

_MIME = "application/vnd.devwidget.panel+json"
"""The type that the extension draws, so that a panel whose kernel has ended shows its last status."""
_ROW = {"align_items": "center", "flex_flow": "row wrap", "grid_gap": "0 8px"}
# The fallbacks are for front ends that lack JupyterLab's variables.
_STYLE = """<style>
.devwidget-panel { max-width: 860px; padding: 6px 10px; border-radius: 2px;
  border: 1px solid var(--jp-border-color2, rgba(128,128,128,.4)) }
.devwidget-panel .widget-html-content { line-height: 1.6; align-self: center; min-width: 0 }
.devwidget-panel table { border-collapse: collapse; width: 100% }
.devwidget-panel :is(td, th) { padding: 2px 16px 2px 0; vertical-align: top;
  border-bottom: 1px solid var(--jp-border-color2, rgba(128,128,128,.4)) }
.devwidget-panel th { font-weight: 600; white-space: nowrap }
.devwidget-panel :is(th, .devwidget-aside) { color: var(--jp-ui-font-color2, gray) }
.devwidget-panel .widget-dropdown > select { text-overflow: ellipsis; appearance: auto;
  background-image: none; padding-right: 0; font-family: inherit }
.devwidget-panel.jupyter-widgets-disconnected > * { opacity: .5 }
.devwidget-panel .jupyter-widgets-disconnected::before { display: none }
.devwidget-panel.jupyter-widgets-disconnected::before { background: none; width: auto; height: auto;
  font: inherit; color: inherit; content: "Out of date: its kernel has ended. Run the cell again." }
.devwidget-badge { border: 1px solid var(--jp-border-color1, gray); border-radius: 10px;
  padding: 1px 8px; margin-right: 8px; white-space: nowrap }
.devwidget-badge.devwidget-mod-frozen { color: var(--jp-content-link-color, #1976d2);
  border-color: currentColor }
</style>"""


class _DeviceDropdown(widgets.Dropdown):  # type: ignore[misc]
    """A dropdown with a lock: a redraw in the middle of a user's choice would undo it or pass for one."""

    def __init__(self, on_choice: Callable[[str], None]) -> None:
        self._on_choice, self._changing = on_choice, threading.RLock()
        self._labels: dict[str, str] = {}
        layout = {"width": "27em", "max_width": "100%"}
        super().__init__(description="Device", layout=layout, style={"description_width": "initial"})

    def show(self, labels: dict[str, str], spec: str) -> None:
        """Show entries and select one. None moves: the list may be open, and a choice is a position."""
        with self._changing:
            self._labels |= labels
            self.options = tuple((label, entry) for entry, label in self._labels.items())
            self.value = spec

    def start_over(self) -> None:
        """Forget the entries, when the list is known to be closed."""
        with self._changing:
            self._labels = {}

    def set_state(self, sync_data: Json) -> None:
        """Take a change from the front end, which alone calls this."""
        with self._changing:
            before = self.value
            super().set_state(sync_data)
            after = self.value
        if after not in (before, None):
            self._on_choice(after)


class Panel:
    def __init__(self, choices: Choices, session: Session, view: View) -> None:
        self._choices, self._session, self._view = choices, session, view
        self._dropdown = _DeviceDropdown(self._chosen)
        self._badge, self._activity, self._alerts, self._details, self._variables = (
            widgets.HTML() for _ in range(5)
        )
        self._memory = widgets.FloatProgress(
            max=1, layout={"width": "6em", "height": "16px", "margin": "0 0 0 auto"}
        )
        self._memory_text = widgets.Label()
        self._apply = _button("Apply and keep variables", "Restart so that the late settings take effect")
        self._apply.button_style = "primary"
        self._recover = _button("Recover", "Load the checkpoint")
        self._recover.button_style = "primary"
        self._retry = _button("", "Go on, and leave that behind")
        self._cure = _button("", "Do what the notice advises")
        self._retry.button_style = self._cure.button_style = "primary"
        self._dismiss = _button("Dismiss", "Hide the notices")
        self._restart = _button("Restart worker", "A new worker on the same device, with your variables")
        # A browser's dropdown does not report that its current entry was picked again.
        self._check = _button("Check placement", "Say what is not on this device, and offer to move it")
        self._where = widgets.ToggleButton(
            description="Variables", tooltip="Show which device each variable is on", layout={"width": "auto"}
        )
        remedies = (self._retry, self._cure, self._apply, self._recover)
        self._box = widgets.VBox(
            [
                widgets.HBox([self._dropdown, self._badge, self._memory, self._memory_text], layout=_ROW),
                *(self._activity, self._alerts, self._details),
                widgets.HBox(
                    [*remedies, self._dismiss, self._restart, self._check, self._where], layout=_ROW
                ),
                self._variables,
            ]
        ).add_class("devwidget-panel")
        self._apply.on_click(lambda _: choices.choose("apply"))
        self._retry.on_click(lambda _: choices.retry())
        self._cure.on_click(lambda _: self._take_cure())
        self._recover.on_click(lambda _: choices.recover())
        self._dismiss.on_click(lambda _: self._dismiss_all())
        self._restart.on_click(lambda _: choices.choose("restart"))
        self._check.on_click(lambda _: choices.choose(view.data["menu"]["current"]))
        self._where.observe(lambda _: self._list_variables(), "value")
        self._worker_pid: int | None = None
        self._view.update(panel=self._box.model_id)
        self._view.listeners.append(self._draw)
        choices.after_measuring.append(self._list_variables)

    def bundle(self) -> MimeBundle:
        """The live panel, and the same as a table for where widgets do not run."""
        self._choices.refresh()
        self._dropdown.start_over()
        self._draw(self._view.data)
        self._list_variables()
        static = render.status_table(Status.from_dict(self._view.data["status"]), lasts=True)
        view = {"version_major": 2, "version_minor": 0, "model_id": self._box.model_id}
        return {**static, "application/vnd.jupyter.widget-view+json": view, _MIME: {"version": 1}}

    def _dismiss_all(self) -> None:
        self._choices.dismiss_recovery()
        self._view.update(error=None, caveats=None, notices=[])

    def _take_cure(self) -> None:
        if cure := _cure_in(self._view.data):
            self._choices.choose(cure["spec"])

    def _chosen(self, spec: str) -> None:
        self._choices.choose(spec)
        self._draw(self._view.data)

    def _draw(self, data: Json) -> None:
        status = Status.from_dict(data["status"])
        self._draw_dropdown(data)
        if status.worker_pid != self._worker_pid:
            self._worker_pid = status.worker_pid
            _fill(self._variables, "")  # they were the last process's
        self._badge.value = _badge(status)
        if memory := data["memory"]:
            self._memory.value = memory["used"] / memory["total"]
            self._memory_text.value = f"{size(memory['used'])} of {size(memory['total'])} {memory['of']}"
        _show(self._memory, memory)
        _show(self._memory_text, memory)
        alerts = [banner("Error", data["error"])] if data["error"] else []
        if data["recovery"] and data["recovery"] not in (data["error"] or ""):
            alerts.append(banner("Earlier work", data["recovery"]))
        alerts += [banner("Not everything is as it was", data["caveats"])] if data["caveats"] else []
        alerts += [
            banner(notice["title"], f"{notice['message']}\n{notice['advice']}") for notice in data["notices"]
        ]
        _fill(self._alerts, f'<div role="alert">{"".join(alerts)}</div>' if alerts else "")
        activity = paragraph(_activity(data))
        _fill(self._activity, activity and f'<div class="devwidget-aside" role="status">{activity}</div>')
        self._details.value = _STYLE + str(
            render.status_table(status, with_headline=False, lasts=True)["text/html"]
        )
        cure = _cure_in(data)
        for button, label in ((self._retry, data["retry"]), (self._cure, cure and cure["label"])):
            button.description = label or ""
            _show(button, label)
        _show(self._apply, status.pending)
        _show(self._recover, data["recovery"])
        _show(self._dismiss, alerts)
        target = self._session.state.target
        _show(self._check, self._session.worker and target and target.has_accelerator)
        self._restart.disabled = status.device is None and status.worker_pid is None and not status.parked

    def _draw_dropdown(self, data: Json) -> None:
        """Fill the dropdown. It cannot disable entries, so an unusable choice fails, with the reason."""
        labels = {
            entry[
                "spec"
            ]: f"{'none' if entry['spec'] in (OFF, STAY) else entry['spec']} \u2014 {entry['detail']}"
            for entry in data["menu"]["entries"]
        }
        wish = data["queued"] or (data["switching"] or {}).get("spec", "")
        self._dropdown.show(labels, wish if wish in labels else data["menu"]["current"])

    def _list_variables(self) -> None:
        def draw(locations: list[Location]) -> None:
            table = str(render.variable_table(locations)["text/html"])
            _fill(self._variables, table if self._where.value else "")

        if self._where.value:
            self._session.executor.ask_aside(Locate(), draw)
        else:
            _fill(self._variables, "")


def _button(label: str, tooltip: str) -> Any:
    return widgets.Button(description=label, tooltip=tooltip, layout={"width": "auto"})


def _show(widget: Any, wanted: object) -> None:
    widget.layout.display = None if wanted else "none"


def _fill(widget: Any, markup: str) -> None:
    widget.value = markup
    _show(widget, markup)


def _cure_in(data: Json) -> Json | None:
    return next((notice["cure"] for notice in reversed(data["notices"]) if notice["cure"]), None)


def _badge(status: Status) -> str:
    word, modifier = ("\u2744\ufe0e frozen", " devwidget-mod-frozen") if status.frozen else ("not frozen", "")
    worker = f"worker {status.worker_pid}" if status.worker_pid else ""
    if status.parked:
        word, worker = "parked", "until the next cell"
    return (
        f'<span class="devwidget-badge{modifier}">{word}</span><span class="devwidget-aside">{worker}</span>'
    )


def _activity(data: Json) -> str:
    if data["queued"]:
        return f"Queued: {data['queued']}, once the running cell has ended."
    if switching := data["switching"]:
        progress = switching.get("progress")
        bar = f", {progress_bar(progress['fraction'])} {progress['figures']}" if progress else ""
        return f"{switching['doing']}: {switching['step']}{bar}\u2026"
    return data["summary"] or ""
