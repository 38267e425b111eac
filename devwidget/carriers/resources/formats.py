"""Reducers for the readers and writers that put a format on a file: csv, codecs and shelve."""

import io
import types
from typing import Any

from ...carry.api import Alive, Packing, Reducer, rebuilder
from ...carry.ownership.staying_behind import require
from ...carry.pickling.placeholders import Placeholder
from ...carry.reducer_helpers import by_attributes, refuse_in_call
from ...compat import members, referents
from ...core.modules import library_names

_DIALECT = "delimiter doublequote escapechar lineterminator quotechar quoting skipinitialspace strict"


def _parts(table: Any) -> tuple[Any, dict[str, Any]]:
    """Return what a csv reader or writer reads from or writes with, and its dialect."""
    if not referents.CSV_STREAMS.works():
        raise Alive(f"csv {type(table).__name__}")
    return referents.csv_stream(table), {name: getattr(table.dialect, name) for name in _DIALECT.split()}


def _reduce_reader(reader: Any, packing: Packing) -> Any:
    if not members.LINE_NUMBERS.works():
        raise Alive("csv reader")
    lines, dialect = _parts(reader)
    if isinstance(lines, types.GeneratorType) and lines.__qualname__ == "_TemporaryFileWrapper.__iter__":
        lines = lines.gi_frame.f_locals["self"].file if lines.gi_frame else lines  # it keeps no place itself
    require(lines, packing)
    return _reader, (lines, dialect, reader.line_num)


@rebuilder("io.csv_reader")
def _reader(lines: Any, dialect: dict[str, Any], count: int) -> Any:
    import csv

    if type(lines) is Placeholder:
        return lines
    if getattr(lines, "closed", False):  # which gives no iterator any more
        with io.StringIO() as lines:
            reader = csv.reader(lines, **dialect)
    else:
        reader = csv.reader(lines, **dialect)
    members.LINE_NUMBERS.require()
    members.set_read_only(reader, type(reader), "line_num", count)
    return reader


def _reduce_writer(writer: Any, packing: Packing) -> Any:
    write, dialect = _parts(writer)
    require(getattr(write, "__self__", None), packing)
    return _writer, (write, dialect)


@rebuilder("io.csv_writer")
def _writer(write: Any, dialect: dict[str, Any]) -> Any:
    import csv

    return csv.writer(types.SimpleNamespace(write=write), **dialect)


def _reduce_recoding(file: Any, packing: Packing) -> Any:
    parts = [file, *vars(file).values()]
    if any(name.startswith("_multibytecodec.") for part in parts for name in library_names(type(part))):
        raise Alive("file")
    require(file.stream, packing)
    return by_attributes(file)


def _reduce_shelf(shelf: Any, packing: Packing) -> Any:
    if type(shelf.dict).__module__ in ("_gdbm", "_dbm"):  # these do not tell their path
        raise Alive("file")
    if packing.purpose.lasts and type(shelf.dict).__module__ == "dbm.dumb":
        raise Alive("open shelf")  # which would write its old index over a newer one
    refuse_in_call(packing, "file")
    return by_attributes(shelf)


REDUCERS: dict[str, Reducer] = {
    "_csv.reader": _reduce_reader,
    "_csv.writer": _reduce_writer,
    "csv.DictReader": by_attributes,
    "csv.DictWriter": by_attributes,
    **{f"codecs.Stream{name}": _reduce_recoding for name in ("Reader", "Writer", "ReaderWriter")},
    "shelve.Shelf": _reduce_shelf,
}
