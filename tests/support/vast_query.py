"""Vast's filter language, `{field: {operator: value}}`, for offers, instances and templates."""

import operator

from tests.support.stand_in import RefusalError

_OPERATORS = {
    "eq": operator.eq,
    "neq": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
    "in": lambda value, among: value in _as_list(among),
    "notin": lambda value, among: value not in _as_list(among),
}


def select(rows, filters):
    try:
        return [
            row
            for row in rows
            if all(
                _holds(_value(row, field), _OPERATORS[name], wanted)
                for field, tests in filters.items()
                for name, wanted in tests.items()
            )
        ]
    except (AttributeError, KeyError, TypeError) as error:
        raise RefusalError(400, f"invalid filter: {error}", "invalid_request") from error


def in_order(rows, order):
    try:
        for field, direction in reversed(order):
            descending = {"asc": False, "desc": True}[direction]
            # Null sorts as the greatest, so that a client cannot trust the first row to have one.
            rows = sorted(
                rows, key=lambda row: (row[field] is None, row[field]), reverse=descending
            )
    except (KeyError, TypeError, ValueError) as error:
        raise RefusalError(400, f"invalid order: {error}", "invalid_request") from error
    return rows


def _holds(value, test, wanted):
    return value is not None and test(value, wanted)


def _value(row, field):
    if field == "verified":
        return row["verification"] == "verified"
    if field == "geolocation":
        return row[field] and row[field].rpartition(", ")[2]
    return row[field]


def _as_list(among):
    if not isinstance(among, list):
        raise TypeError(f"{among!r} is not a list")
    return among
