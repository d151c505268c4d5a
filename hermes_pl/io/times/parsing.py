"""Times as people write them: numbers, dates and lengths of a step."""

import contextlib
import datetime
import re
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from hermes_pl.errors import InputError
from hermes_pl.io.tables.labels import label_key
from hermes_pl.io.tables.numbers import Cite, is_number, parse_numbers
from hermes_pl.io.tables.table import Column
from hermes_pl.validation import word

type Time = int | float | pd.Timestamp
type Length = int | float | pd.Timedelta

_YEAR_LAST = re.compile(r"(\d{1,2}) ?[/.-] ?(\d{1,2}) ?[/.-] ?(\d{4})((?:,? .*)?)")
_YEAR_FIRST = re.compile(r"\d{4}[/.-]\d{1,2}[/.-]\d{1,2}([ T].*)?")
_MONTH = "(JAN|FEB|MAR|APR|MAY|JUN|JUL|AUG|SEP|OCT|NOV|DEC)"
_NAMED_MONTH = re.compile(rf"(?=.*{_MONTH})(?=.*\d{{4}})(?=.*(?<![\d:])\d\d?(?![\d:])).*")
_SHORT_YEAR = re.compile(
    r"^(\d\d? ?[/.-] ?\d\d? ?[/.-] ?|\d\d?[ /-]?[A-Z]{3,}[ /-]?|[A-Z]{3,} \d\d?,? )(\d\d)(?![\d:])"
)
_WEEK = re.compile(r"(\d{4})[ -]?W(\d\d?)(?:-?([1-7]))?")
_OFFSET = re.compile(r" ?(?:GMT|UTC)([+-][\d:]+)( \(.*\))?$")  # pandas would give it the opposite sign
_REMEDY = 'Give `date_format`, such as "%d/%m/%Y", or write dates as 2024-01-31.'
_SECONDS_IN = {
    name: seconds
    for seconds, names in {1: "s sec second", 60: "min minute", 3600: "h hr hour", 86400: "d day"}.items()
    for name in names.split()
} | {"w": 7 * 86400, "week": 7 * 86400}


class Times(NamedTuple):
    """Parsed times, and where each came from."""

    values: Any  # an array of floats, or a DatetimeIndex
    cite: Cite
    mixed_zones: bool = False  # they had several UTC offsets, and are now in UTC
    weekly: bool = False  # they name weeks, and are now the first days of those
    order: str = ""  # of day and month, if that was detected

    @property
    def dated(self) -> bool:
        return isinstance(self.values, pd.DatetimeIndex)

    def at(self, position: int) -> Time:
        value = self.values[position]
        return value if self.dated else whole(value)

    def take(self, positions: np.ndarray) -> Times:
        return self._replace(values=self.values[positions], cite=lambda position: self.cite(positions[position]))


def whole(number: float) -> int | float:
    """An int if the number is one."""
    return int(number) if float(number).is_integer() and abs(number) < 2**62 else float(number)


def show(time: Time | Length) -> str:
    text = str(time).removesuffix(" 00:00:00").removeprefix("0 days ")
    return "1 day" + text[6:] if text.startswith("1 days") else text


def looks_like_date(value: object) -> bool:
    text = _respelled(word(value).upper())
    return any(pattern.fullmatch(text) for pattern in (_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH))


def parse_columns(columns: Sequence[Column], date_format: str | None = None) -> Times:
    """The values of the columns end to end. They are parsed together, so one column can settle another's date order."""
    stops = np.cumsum([len(column.values) for column in columns])

    def cite(position: int) -> str:
        which = int(np.searchsorted(stops, position, side="right"))
        return columns[which].cite(position - stops[which] + len(columns[which].values))

    parts = [column.values for column in columns if len(column.values)]
    if len(parts) != 1:
        kind = np.float64 if all(part.dtype.kind in "iuf" for part in parts) else object
        parts = [np.concatenate([np.zeros(0, kind), *(np.asarray(part.astype(kind)) for part in parts)])]
    return parse_times(parts[0], cite, ";" if any(column.separator == ";" for column in columns) else ",", date_format)


def parse_times(values: Any, cite: Cite, separator: str = ",", date_format: str | None = None) -> Times:
    """All numbers or all dates. Beside those of a `date_format`, only dates with the year first are read."""
    if isinstance(values, pd.DatetimeIndex):
        return Times(values.as_unit("us"), cite)
    stated = dates_in(values, date_format)
    if not stated and (len(values) == 0 or is_number(values[0]) or values.dtype.kind == "f"):
        return Times(parse_numbers(values, cite, separator), cite)
    if all(isinstance(value, datetime.datetime) for value in values):  # their text would lose the zone's name
        return _from_stamps([pd.Timestamp(value) for value in values], cite)
    written = [stated.get(position) or word(value).upper() for position, value in enumerate(values)]
    texts = list(map(_respelled, written))
    for position, text in enumerate(texts if date_format not in (None, "none") else []):
        if not _YEAR_FIRST.fullmatch(text):
            raise InputError(f"{cite(position)} does not fit the `date_format` {date_format!r}. Correct either.")
    order, week = _put_year_first(texts, cite), _WEEK.fullmatch(written[0])
    weekly = bool(week and not week[3]) or bool(stated and _weekday(date_format))
    try:
        times = Times(pd.to_datetime(texts, format="ISO8601").as_unit("us"), cite)
    except ValueError:
        times = _from_stamps([_stamp(text, position, cite) for position, text in enumerate(texts)], cite)
    return times._replace(weekly=weekly, order=order)


def dates_in(values: Any, date_format: str | None) -> dict[int, str]:
    """By position, those that fit it, with the year first."""
    if date_format in (None, "none"):
        return {}
    texts = pd.Series(list(map(label_key, values)), dtype=str)
    try:
        if date_format == "excel":
            days = pd.to_numeric(texts.str.replace(",", "."), errors="coerce").astype(float)
            dates = pd.to_datetime(days.where(days.between(61, 1e5)), unit="D", origin="1899-12-30").dt.round("s")
        else:
            day, directive = _weekday(date_format) or ("", "")
            dates = pd.to_datetime(texts + day, format=f"{date_format}{directive}", errors="coerce")
    except (ValueError, re.error) as error:
        raise InputError(f"`date_format` {date_format!r} cannot be used: {error}") from None
    return {position: date.isoformat() for position, date in dates.dropna().items()}


def _weekday(date_format: str | None) -> tuple[str, str] | None:
    """The first day of a week, and its directive, if the format names a week and no day."""
    week = re.fullmatch(r"(?!.*%[aAuw]).*%([UVW]).*", date_format or "")
    return week and ((" 1", " %u") if week[1] == "V" else (f" {int(week[1] == 'W')}", " %w"))


def _respelled(text: str) -> str:
    """With a year of four digits, a plain offset, and a day for a week."""
    if week := _WEEK.fullmatch(text):
        with contextlib.suppress(ValueError):
            return str(datetime.date.fromisocalendar(int(week[1]), int(week[2]), int(week[3] or 1)))
    text = _SHORT_YEAR.sub(lambda match: f"{match[1]}{19 if int(match[2]) >= 69 else 20}{match[2]}", text)
    return _OFFSET.sub(r" \1", text)


def _put_year_first(texts: list[str], cite: Cite) -> str:
    """Rewrites dates such as 31/01/2024, if any of them shows which part is the day. Says which that is."""
    matches: dict[int, tuple[Any, ...]] = {}
    for position, text in enumerate(texts):
        if match := _YEAR_LAST.fullmatch(text):
            matches[position] = int(match[1]), int(match[2]), match[3], match[4]
        elif not (_YEAR_FIRST.fullmatch(text) or _NAMED_MONTH.fullmatch(text)):
            raise InputError(
                f"{cite(position)} is not a time like the others. {_REMEDY} If it is a code for no event, give `never`."
            )
    day_first, month_first = ([position for position, parts in matches.items() if parts[k] > 12] for k in (0, 1))
    unequal = [position for position, parts in matches.items() if parts[0] != parts[1]]
    if day_first and month_first:
        raise InputError(
            f"{cite(day_first[0])} is day-first, but {cite(month_first[0])} is month-first. Use one order."
        )
    if unequal and not day_first and not month_first:
        raise InputError(f"{cite(unequal[0])} is ambiguous: day-first or month-first. {_REMEDY}")
    for position, (first, second, year, rest) in matches.items():
        day, month = (first, second) if day_first else (second, first)
        texts[position] = f"{year}-{month:02}-{day:02}{rest}"
    return "day, month, year" if day_first else "month, day, year" if month_first else ""


def _stamp(text: str, position: int, cite: Cite) -> pd.Timestamp:
    try:
        with warnings.catch_warnings(action="error"):  # pandas warns where it drops or guesses a part
            return pd.Timestamp(text).as_unit("us")
    except ValueError, OverflowError, Warning:
        raise InputError(f"{cite(position)} is not a valid date. {_REMEDY}") from None


def _from_stamps(stamps: list[pd.Timestamp], cite: Cite) -> Times:
    zoned = [stamp.tz is not None for stamp in stamps]
    if any(zoned) and not all(zoned):
        raise InputError(f"{cite(zoned.index(False))} has no time zone, but other times do. Give one to all or none.")
    mixed = len({str(stamp.tz) for stamp in stamps}) > 1
    return Times(pd.to_datetime(stamps, utc=mixed).as_unit("us"), cite, mixed)


def option_times(value: object, option: str) -> Times:
    return parse_times(np.fromiter([value], object), lambda _: f"`{option}`: {str(value)!r}")


def parse_time(value: object, option: str) -> Time:
    return option_times(value, option).at(0)


def parse_length(value: object, option: str, dated: bool) -> Length:
    """The length of a step. With dates, a bare number counts days."""
    number, seconds = None, None
    if isinstance(value, datetime.timedelta | np.timedelta64):
        with contextlib.suppress(ValueError):  # months have no fixed length
            number, seconds = pd.Timedelta(value).total_seconds(), 1
    elif is_number(value):
        number = parse_numbers([str(value)], lambda _: f"`{option}`: {value!r}")[0]
    elif (match := re.fullmatch(r"(\d*\.?\d+)? ?([a-z]+?)s?", word(value))) and match[2] in _SECONDS_IN:
        number, seconds = float(match[1] or 1), _SECONDS_IN[match[2]]
    if number is None or not number > 0 or (dated and not 1e-6 <= number * (seconds or 86400) < 9e9):
        raise InputError(
            f'`{option}` must be a positive number or, with dates, a fixed length such as "2D", "1W" or "6h", '
            f"not {value!r}."
        )
    if seconds and not dated:
        raise InputError(
            f"`{option}` is {value!r}, but the times are plain numbers. Give it as a number of their unit."
        )
    return pd.Timedelta(microseconds=round(number * (seconds or 86400) * 1e6)) if dated else whole(number)
