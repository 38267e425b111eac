"""The help of the magic, as a whole and for one command."""

from collections.abc import Iterable, Sequence

from ..selection import syntax
from ..selection.preferences import Preferences

_SPECS = """SPEC is cpu, cuda, cuda:1, cuda:0,2, gpu, rocm, xpu, mps, tpu, xla, interpreter, auto,
or the name of a plugin or group."""
_WIDTH = 32


def overview() -> str:
    switches = syntax.forms_of("")
    return _paragraphs(
        "Show or change the device that this notebook runs on.",
        _rows([("%device", "the live panel"), *map(_form_row, switches)]),
        _SPECS,
        _option_rows(syntax.SWITCH_OPTIONS),
        _rows(_form_row(form) for form in syntax.FORMS if form not in switches),
    )


def help_for(words: Sequence[str], preferences: Preferences, *, is_cell: bool) -> str:
    """Return the help that a line asks for."""
    subject = [word for word in words if not syntax.asks_for_help([word])]
    if not (subject or is_cell):
        return overview()
    forms = list(syntax.FORMS)
    if subject:
        word = subject[0].lower()
        forms = syntax.forms_of("" if preferences.has_named(word) else word) or syntax.forms_of("")
    forms = [form for form in forms if form.is_cell == is_cell] or forms
    return _paragraphs(
        _rows(map(_form_row, forms)),
        _SPECS if "SPEC" in forms[0].arguments else "",
        _option_rows(forms[0].options),
        "For all commands, run: %device --help",
    )


def _form_row(form: syntax.Form) -> tuple[str, str]:
    options = ["options"] if len(form.options) > 1 else form.options
    return " ".join([str(form), *(f"[{option}]" for option in options)]), form.effect


def _option_rows(options: Iterable[syntax.Option]) -> str:
    return _rows((str(option), option.effect) for option in options)


def _rows(rows: Iterable[tuple[str, str]]) -> str:
    return "\n".join(
        f"{usage:{_WIDTH}} {effect}" if len(usage) <= _WIDTH else f"{usage}\n{'':{_WIDTH}} {effect}"
        for usage, effect in rows
    )


def _paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
