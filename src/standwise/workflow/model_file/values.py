"""The types of value in a model file, and how each is written as JSON and read back.

``keys.py`` declares the file's records with these types. Reading, writing and the manual's page on
the format all follow from that one declaration. Nothing in a file is ever executed.
"""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any, Protocol

import numpy as np
import pandas as pd

Json = Any


class ValueType(Protocol):
    """A way to write some kind of Python value as strict JSON, and to read it back."""

    @property
    def words(self) -> str:
        """What the manual calls the type."""

    @property
    def parts(self) -> Sequence["ValueType"]:
        """The types that it is made of."""

    def write(self, value: Any, /) -> Json:
        """Return the value as JSON."""

    def read(self, stored: Json, /) -> Any:
        """Return the value that this JSON holds."""


@dataclass(frozen=True)
class Converted:
    """A type that is given by its two conversions."""

    words: str
    write: Callable[[Any], Json]
    read: Callable[[Json], Any]
    parts: Sequence[ValueType] = ()


def number_as_json(value: float) -> float | str:
    """Return a number as it is stored. JSON has no NaN or infinity, so those become text.

    >>> [number_as_json(value) for value in (1.5, math.nan, -math.inf)]
    [1.5, 'nan', '-inf']
    """
    return float(value) if math.isfinite(value) else str(float(value))


def _numbers_as_json(values: Any) -> list[float | str]:
    """Return an array as a flat list, converting number by number only if some are not finite."""
    array = np.asarray(values, float).ravel()
    return array.tolist() if np.isfinite(array).all() else list(map(number_as_json, array.tolist()))


def _label_as_json(label: Any) -> Json:
    """Return a label, which may be text or a number, as a plain value. A missing one is null."""
    if pd.isna(label):
        return None
    return label.item() if isinstance(label, np.generic) else label


def _unchanged(value: Any) -> Any:
    return value


TEXT = Converted("text", str, str)
INTEGER = Converted("integer", int, int)
BOOLEAN = Converted("boolean", bool, bool)
NUMBER = Converted("number", number_as_json, float)
LABEL = Converted("label", _label_as_json, _unchanged)
PLAIN = Converted("any JSON", _unchanged, _unchanged)
VECTOR = Converted("list of number", _numbers_as_json, lambda stored: np.array(stored, float))
POSITIONS = Converted(
    "list of integer",
    lambda values: np.asarray(values, np.int64).tolist(),
    lambda stored: np.array(stored, np.int64),
)
MATRIX = Converted(
    "matrix",
    lambda matrix: {"shape": list(matrix.shape), "values": _numbers_as_json(matrix)},
    lambda stored: np.array(stored["values"], float).reshape(stored["shape"]),
)


def optional(inner: ValueType) -> Converted:
    """Return the type of a value that may be null."""
    return Converted(
        f"{inner.words}, or null",
        lambda value: None if value is None else inner.write(value),
        lambda stored: None if stored is None else inner.read(stored),
        [inner],
    )


def list_of(inner: ValueType, container: Callable[[list], Any] = list) -> Converted:
    """Return the type of a JSON array, which is read into a list or another container."""
    return Converted(
        f"list of {inner.words}",
        lambda values: [inner.write(value) for value in values],
        lambda stored: container([inner.read(item) for item in stored]),
        [inner],
    )


def by_name(inner: ValueType) -> Converted:
    """Return the type of a JSON object whose keys are names from the user's data, in order."""
    return Converted(
        f"{inner.words}, by name",
        lambda values: {name: inner.write(value) for name, value in values.items()},
        lambda stored: {name: inner.read(item) for name, item in stored.items()},
        [inner],
    )


def table_as_json(table: pd.DataFrame) -> Json:
    """Return a data frame as its index and a list of typed columns."""
    is_numbered = table.index.name is None and table.index.equals(pd.RangeIndex(len(table)))
    return {
        "rows": len(table),
        "index": None if is_numbered else _column_as_json(table.index.name, table.index),
        "columns": [_column_as_json(name, column) for name, column in table.items()],
    }


def _column_as_json(name: Any, column: pd.Series | pd.Index) -> Json:
    """Return a column or an index as its name, its type and its values."""
    if column.dtype.kind == "f":
        kind, values = "number", _numbers_as_json(column)
    else:
        kinds = {"i": "integer", "u": "integer", "b": "boolean"}
        is_text = isinstance(column.dtype, pd.StringDtype)
        kind = "text" if is_text else kinds.get(column.dtype.kind, "label")
        values = column.to_numpy(object, na_value=None).tolist()
        if kind == "label":
            values = list(map(_label_as_json, values))
    return {"name": _label_as_json(name), "type": kind, "values": values}


def _read_table(stored: Json) -> pd.DataFrame:
    """Return the data frame that ``table_as_json`` wrote."""
    index = pd.RangeIndex(stored["rows"])
    if stored["index"] is not None:
        index = pd.Index(_read_column(stored["index"]), name=stored["index"]["name"])
    # The columns are put together by position, as their names need not be distinct or text.
    columns = {place: _read_column(column) for place, column in enumerate(stored["columns"])}
    table = pd.DataFrame(columns, pd.RangeIndex(stored["rows"])).set_axis(index)
    return table.set_axis([column["name"] for column in stored["columns"]], axis=1)


def _read_column(stored: Json) -> pd.Series | np.ndarray:
    """Return a stored column. Integers and booleans with gaps get pandas' nullable types."""
    kind, values = stored["type"], stored["values"]
    if kind == "number":
        return np.array(values, float)
    if None in values and kind in ("integer", "boolean"):
        return pd.Series(values, dtype="Int64" if kind == "integer" else "boolean")
    dtypes = {"integer": np.int64, "boolean": bool, "text": str, "label": object}
    return pd.Series(values, dtype=dtypes[kind])


TABLE = Converted("table", table_as_json, _read_table)


@dataclass(frozen=True)
class Key:
    """One key of a record, and the field of the code that it holds.

    For example, ``Key("dbh_range_cm", "trees.dbh_cm", ...)`` writes an object's ``trees.dbh_cm``
    under the key ``dbh_range_cm``. On reading, the record's ``build`` is given ``trees={"dbh_cm":
    ...}``.
    """

    name: str
    """The key in the file. It never changes within a format."""
    field: str
    """The attribute of the object, which may be renamed freely. A dot reaches into a part."""
    type: ValueType
    meaning: str
    get: Callable[[Any], Any] | None = None
    """Gives the value to write, where that is not simply the attribute."""


@dataclass(frozen=True)
class KeyGroup:
    """Some keys of a record that stand together under a key of their own."""

    name: str
    keys: Sequence["Key | KeyGroup"]


@dataclass(frozen=True)
class Record:
    """A JSON object with declared keys, which holds one object of the code."""

    title: str
    meaning: str
    build: Callable[..., Any]
    """Makes the object from its fields, given as keywords. A field with a dot comes in a dictionary
    under its first part. A key that a file lacks is left out, so that its default applies."""
    keys: Sequence[Key | KeyGroup]

    @property
    def words(self) -> str:
        """A link to the record's section of the manual."""
        return f"[{self.title.lower()}](#{self.title.lower().replace(' ', '-')})"

    @property
    def parts(self) -> list[ValueType]:
        """The types of the record's keys."""
        return [key.type for _, key in self.paths()]

    def paths(self) -> list[tuple[tuple[str, ...], Key]]:
        """Return every key, with the names of the sections that it stands in."""
        return list(_paths(self.keys, ()))

    def write(self, value: Any) -> Json:
        """Return a JSON object that has each of the value's fields under its key."""
        stored: Json = {}
        for sections, key in self.paths():
            get = key.get or attrgetter(key.field)
            _nested(stored, sections)[key.name] = key.type.write(get(value))
        return stored

    def read(self, stored: Json) -> Any:
        """Build the object from the keys that the JSON has."""
        fields: dict[str, Any] = {}
        for sections, key in self.paths():
            section = stored
            for name in sections:
                section = section[name]
            if key.name in section:
                *parts, field = key.field.split(".")
                _nested(fields, parts)[field] = key.type.read(section[key.name])
        return self.build(**fields)


def _paths(
    keys: Sequence[Key | KeyGroup], sections: tuple[str, ...]
) -> Iterator[tuple[tuple[str, ...], Key]]:
    """Yield each key, with the names of the groups around it, outermost first."""
    for key in keys:
        if isinstance(key, KeyGroup):
            yield from _paths(key.keys, (*sections, key.name))
        else:
            yield sections, key


def _nested(root: dict[str, Any], names: Sequence[str]) -> dict[str, Any]:
    """Return the dictionary at this path below the root, making it if need be."""
    for name in names:
        root = root.setdefault(name, {})
    return root


@dataclass(frozen=True)
class OneOf:
    """One of several records, which the file tells apart by the key ``kind``."""

    kinds: Mapping[str, tuple[type, Record]]
    """The class and the record of each kind. The class ``object`` takes all that no other does."""

    @property
    def words(self) -> str:
        """Links to the manual's sections on the records, each with its kind."""
        return " or ".join(f"{record.words} (`{kind}`)" for kind, (_, record) in self.kinds.items())

    @property
    def parts(self) -> list[ValueType]:
        """The record of each kind."""
        return [record for _, record in self.kinds.values()]

    def kind_of(self, value: Any) -> str:
        """Return the kind of the value's exact class, or else the kind that takes any other."""
        by_class = {cls: kind for kind, (cls, _) in self.kinds.items()}
        return by_class.get(type(value)) or by_class[object]

    def write(self, value: Any) -> Json:
        """Return the JSON of the value's record, with its ``kind``."""
        kind = self.kind_of(value)
        return {"kind": kind, **self.kinds[kind][1].write(value)}

    def read(self, stored: Json) -> Any:
        """Build the object with the record that the stored ``kind`` names."""
        return self.kinds[stored["kind"]][1].read(stored)


def records_in(value_type: ValueType) -> list[Record]:
    """Return every record that a value of this type can hold, once each, outermost first."""
    records = [value_type] if isinstance(value_type, Record) else []
    for part in value_type.parts:
        records += [record for record in records_in(part) if record not in records]
    return records
