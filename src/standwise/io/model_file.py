"""Fitted objects as JSON: plain numbers and text, with nothing in it that is executed.

An object is stored as the name of its type and its ``vars``, less the cached properties whose
names begin with an underscore. It is restored without calling any of its code.
"""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd


def encode(value: Any, types: Mapping[str, type]) -> Any:
    """Strict JSON values. Only objects of these types may occur."""

    def inner(part: Any) -> Any:
        return encode(part, types)

    match value:
        case np.generic():
            return inner(value.item())
        case float() if not math.isfinite(value):
            return {"$float": str(value)}
        case None | int() | float() | str():
            return value
        case list():
            return list(map(inner, value))
        case tuple():
            return {"$tuple": list(map(inner, value))}
        case dict() if all(isinstance(key, str) and key[:1] != "$" for key in value):
            return {key: inner(item) for key, item in value.items()}
        case dict():
            return {"$dict": [[inner(key), inner(item)] for key, item in value.items()]}
        case np.ndarray():
            items = value.ravel().tolist()
            is_plain = value.dtype.kind in "biuf" and np.isfinite(value).all()
            return {"$array": [items if is_plain else inner(items), value.dtype.str, value.shape]}
        case pd.api.extensions.ExtensionArray():
            return {"$column": [inner(value.to_numpy(object, na_value=None)), str(value.dtype)]}
        case pd.Index():
            return {"$index": [inner(_values(value)), inner(value.name)]}
        case pd.Series():
            return {"$series": [inner(_values(value)), inner(value.index), inner(value.name)]}
        case pd.DataFrame():
            columns = [inner(_values(column)) for _, column in value.items()]
            return {"$frame": [columns, inner(value.index), inner(value.columns)]}
    kind = type(value)
    if types.get(kind.__name__) is not kind:
        raise TypeError(f"a {kind.__name__} cannot be saved")
    state = {
        name: part
        for name, part in vars(value).items()
        if not (name[0] == "_" and isinstance(getattr(kind, name, None), cached_property))
    }
    return {"$object": [kind.__name__, inner(state)]}


def decode(item: dict[str, Any], types: Mapping[str, type]) -> Any:
    """The ``object_hook`` that undoes ``encode``."""
    match next(iter(item.items()), None):
        case "$float", text:
            return float(text)
        case "$tuple", items:
            return tuple(items)
        case "$dict", pairs:
            return dict(pairs)
        case "$array", [items, kind, shape]:
            return np.fromiter(items, kind).reshape(shape)
        case "$column", [values, kind]:
            return pd.array(values, kind)
        case "$index", [values, name]:
            return pd.Index(values, values.dtype, name=name)
        case "$series", [values, index, name]:
            return pd.Series(values, index, values.dtype, name)
        case "$frame", [values, index, columns]:
            series = (pd.Series(column, index, column.dtype) for column in values)
            return pd.DataFrame(dict(enumerate(series)), index).set_axis(columns, axis=1)
        case "$object", [name, state]:
            restored: Any = object.__new__(types[name])
            vars(restored).update(state)
            return restored
    return item


def _values(column: pd.Series | pd.Index) -> Any:
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array
