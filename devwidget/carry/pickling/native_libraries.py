"""Libraries that ctypes has opened, with their functions and the types that describe those."""

import ctypes
import operator
import os
import types
from _ctypes import CFuncPtr
from typing import Any

from ...core.errors import DeviceError
from ...core.platform.maps import program_files
from ..api import Packing, Reducer, blank, rebuilder
from ..reducer_helpers import built
from .instances import is_native, native_base

_OPENED_AGAIN = "Opened again, without what their native code had stored"
_IN_SETUP_CELL = "; make it under %%device setup"
_SIGNATURE = ("argtypes", "restype", "errcheck")
_NEEDED_AT_ONCE = (
    "__module__",
    "__doc__",
    "__slots__",
    "_type_",
    "_length_",
    "_flags_",
    "_argtypes_",
    "_restype_",
)
_MADE_WITH_CLASS = ("CField", "getset_descriptor", "member_descriptor")


def reducer(kind: type) -> Reducer | None:
    if issubclass(kind, ctypes.CDLL):
        return _reduce_library
    return _reduce_function if issubclass(kind, CFuncPtr) else None


def _reduce_library(library: Any, packing: Packing) -> Any:
    if library is ctypes.pythonapi:
        return getattr, (ctypes, "pythonapi")
    packing.remark(_OPENED_AGAIN)
    state = {name: value for name, value in vars(library).items() if name not in ("_handle", "_FuncPtr")}
    return built(_library, (type(library), _file_of(library._name), library._FuncPtr._flags_), state)


def _file_of(name: str | None) -> str | None:
    """Return the file that was opened under a name, whatever the working folder is now. A bare name stays."""
    if not (name and os.path.dirname(name)):
        return name
    files = program_files()
    if files is None or os.path.realpath(name) in files:
        return os.path.abspath(name)
    namesakes = [file for file in files if os.path.basename(file) == os.path.basename(name)]
    if os.path.isabs(name) or len(namesakes) != 1:
        raise DeviceError(f"{name} is no longer the file that was opened{_IN_SETUP_CELL}")
    return namesakes[0]


@rebuilder("python.native_library")
def _library(kind: type, file: str | None, flags: int) -> Any:
    library = blank(kind)
    ctypes.CDLL.__init__(library, file)
    library._FuncPtr = type("_FuncPtr", (CFuncPtr,), {"_flags_": flags, "_restype_": library._func_restype_})
    return library


def _reduce_function(function: Any, packing: Packing) -> Any:
    library = (function._objects or {}).get("0")
    if not (isinstance(library, ctypes.CDLL) and "__name__" in vars(function)):
        raise DeviceError(f"it is the address of native code in this process{_IN_SETUP_CELL}")
    signature = {name: getattr(function, name) for name in _SIGNATURE}
    given = {name: value for name, value in signature.items() if value is not None or name == "restype"}
    return built(operator.getitem, (library, function.__name__), given | vars(function), _set_attributes)


@rebuilder("python.set_native_attributes")
def _set_attributes(owner: object, attributes: dict[str, object]) -> None:
    for name, value in attributes.items():
        setattr(owner, name, value)


def is_made_at_run_time(cls: type) -> bool:
    """Whether a class describes C data, as a structure or a pointer to one does."""
    return native_base(type(cls)).__module__ == "_ctypes" and not is_native(cls)


def reduce_class(cls: Any) -> Any:
    """Reduce a ctypes class. Types are compared by identity, so ctypes is asked again for those it makes."""
    if issubclass(cls, ctypes._Pointer) and cls is ctypes.POINTER(cls._type_):
        return ctypes.POINTER, (cls._type_,)
    if issubclass(cls, ctypes.Array) and cls is cls._type_ * cls._length_:
        return operator.mul, (cls._type_, cls._length_)
    if "_argtypes_" in vars(cls) and cls is ctypes.CFUNCTYPE(cls._restype_, *cls._argtypes_):
        return ctypes.CFUNCTYPE, (cls._restype_, *cls._argtypes_)
    attributes = {
        name: value
        for name, value in vars(cls).items()
        if type(value).__name__ not in _MADE_WITH_CLASS and not name.startswith("__ctype_")
    }
    early = {name: attributes.pop(name) for name in _NEEDED_AT_ONCE if name in attributes}
    if "_fields_" in attributes:  # last, since setting it fixes the layout
        attributes["_fields_"] = attributes.pop("_fields_")
    arguments = (cls.__name__, cls.__bases__, early | {"__qualname__": cls.__qualname__})
    return built(_class, arguments, attributes, _set_attributes)


@rebuilder("python.ctypes_class")
def _class(name: str, bases: tuple[type, ...], early: dict[str, object]) -> type:
    return types.new_class(name, bases, exec_body=lambda body: body.update(early))
