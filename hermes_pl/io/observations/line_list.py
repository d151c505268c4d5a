"""Columns of event times, and what their blanks and codes mean."""

import re

import numpy as np

from hermes_pl.errors import InputError
from hermes_pl.io.observations.facts import AT_END, ColumnFacts, Facts, Kind, among
from hermes_pl.io.tables.table import MISSING, Column, Table, counted
from hermes_pl.options import InputOptions
from hermes_pl.validation import word

EVENTS = {
    "infected": Kind.INFECTED_AT,
    "infected_min": Kind.INFECTED_FROM,
    "infected_max": Kind.INFECTED_BY,
    "onset": Kind.ONSET_AT,
    "onset_min": Kind.ONSET_FROM,
    "onset_max": Kind.ONSET_BY,
    "recovered": Kind.RECOVERED_AT,
    "recovered_min": Kind.RECOVERED_FROM,
    "recovered_max": Kind.RECOVERED_BY,
}
_NEVER_KINDS = {"infected": Kind.NEVER_INFECTED, "onset": Kind.NO_ONSET, "recovered": Kind.NEVER_RECOVERED}
_BLANKS = {"never": Kind.NEVER_INFECTED, "undated": Kind.UNDATED, "unknown": Kind.LISTED}
_BLANK_ONSETS = _BLANKS | {"never": Kind.NO_ONSET, "undated": Kind.UNDATED_ONSET}
_CASE_KINDS = among(Kind.INFECTED_AT, Kind.INFECTED_BY, Kind.ONSET_AT, Kind.ONSET_BY)
_RECOVERY_KINDS = among(Kind.RECOVERED_AT, Kind.RECOVERED_FROM, Kind.RECOVERED_BY, Kind.NEVER_RECOVERED)
_STATE_KINDS = among(Kind.INFECTED, Kind.RECOVERED)
NEVER = frozenset({"never", "inf", "infinity"})


def line_list_parts(
    table: Table, roles: dict[str, int], node: Column, others: list[ColumnFacts], options: InputOptions
) -> list[ColumnFacts]:
    """`others` are the snapshots of the same table: in a row that holds a state, a blank time says nothing."""
    parts, onsets = [], [role for role in roles if role.startswith("onset")]
    if onsets and options.incubation is None:
        raise InputError(
            f"{table.name} has onsets, in {(table.headers or [])[roles[onsets[0]]]!r}, and an onset comes after its "
            'infection. Give `incubation`, such as "gamma:6,2" for a mean of 6 and a standard deviation of 2, '
            "or 0 to take onsets as infections."
        )
    blank = node.filled.copy()  # rows that say nothing of an infection
    for part in others:
        blank[part.facts.row] = False
    recovery_known = np.zeros(len(blank), bool)
    for header in filter(roles.__contains__, EVENTS):
        column, role = table.column(roles[header]), header if options.is_latent else header.replace("onset", "infected")
        kind, event = EVENTS[role], role.partition("_")[0]
        never = _is_never(column, options.never)
        if not role.endswith("_max"):  # an upper bound of never is no bound
            rows = np.flatnonzero(column.spread(never, False))
            parts.append(_undated(rows, _NEVER_KINDS[event]))
        column = column.without(column.holding(MISSING | {"?", "unknown"}) & ~never)
        if event != "recovered":
            blank &= ~column.filled
        column = column.without(_is_never(column, options.never))
        rows = np.flatnonzero(column.filled)
        parts.append(ColumnFacts(Facts(rows, np.full(len(rows), kind, np.int8), column.codes[rows]), column))
        if kind in (Kind.RECOVERED_AT, Kind.RECOVERED_BY):
            recovery_known |= column.filled
    if options.never is None and not (options.blank == "never" and blank.any()):
        _check_zeros(parts, table.name)
    is_case = _mark_rows(parts, _CASE_KINDS, len(blank))
    blank &= ~recovery_known
    if blank.any() and options.blank is None:
        raise InputError(
            f"{node.place(int(blank.argmax()))}: the {'onset' if onsets else 'infection time'} is blank, in "
            f"{counted(int(blank.sum()), 'row')} in "
            'all. Say what that means with `blank`: "never" (not infected), "undated" (a case) or "unknown".'
        )
    meanings = _BLANK_ONSETS if onsets and options.is_latent else _BLANKS
    parts.append(_undated(np.flatnonzero(blank), meanings[options.blank or "unknown"]))
    if recovery_known.any():
        is_case |= blank & (options.blank == "undated")
        parts.append(_interpret_blank_recoveries(node, is_case, parts, others, options))
    if "observed_until" in roles:
        return _apply_follow_up(parts, table.column(roles["observed_until"]).without(MISSING))
    return parts


def _mark_rows(parts: list[ColumnFacts], kinds: np.ndarray, row_count: int) -> np.ndarray:
    """Return a mask of the rows that have a fact of one of these `kinds`."""
    mask = np.zeros(row_count, bool)
    for facts, _ in parts:
        mask[facts.row[kinds[facts.kind]]] = True
    return mask


def _interpret_blank_recoveries(
    node: Column, is_case: np.ndarray, parts: list[ColumnFacts], snapshots: list[ColumnFacts], options: InputOptions
) -> ColumnFacts:
    """Return the facts of the cases with a blank recovery, in a table in which other cases have one.

    If the blanks are those who are still ill, taking them as unknown leaves only the short periods to learn from.
    """
    has_state = _mark_rows(parts, _RECOVERY_KINDS, len(is_case)) | _mark_rows(snapshots, _STATE_KINDS, len(is_case))
    rows = np.flatnonzero(is_case & ~np.isin(node.codes, node.codes[has_state]))
    if len(rows) and options.blank_recovered is None:
        raise InputError(
            f"{node.place(rows[0])}: the recovery time is blank, for {counted(len(rows), 'case')} in all, and others "
            'have one. Say what that means with `blank_recovered`: "never" (still ill at `observed_until`) or '
            '"unknown" (not recorded).'
        )
    return _undated(rows if options.blank_recovered == "never" else rows[:0], Kind.NEVER_RECOVERED)


def _apply_follow_up(parts: list[ColumnFacts], follow_up: Column) -> list[ColumnFacts]:
    """Date the undated facts by their rows' own `observed_until`, and add a fact that holds each of those times."""
    rows = np.flatnonzero(follow_up.filled)
    dated_facts = [Facts(rows, np.full(len(rows), Kind.FOLLOWED_UP, np.int8), follow_up.codes[rows])]
    result = []
    for facts, times in parts:
        if times is None:
            dated_facts.append(facts._replace(time=follow_up.codes[facts.row]).take(follow_up.filled[facts.row]))
            facts = facts.take(~follow_up.filled[facts.row])
        result.append(ColumnFacts(facts, times))
    return [*result, ColumnFacts(Facts(*map(np.concatenate, zip(*dated_facts, strict=True))), follow_up)]


def _undated(rows: np.ndarray, kind: Kind) -> ColumnFacts:
    return ColumnFacts(Facts(rows, np.full(len(rows), kind, np.int8), np.full(len(rows), AT_END)), None)


def _code(value: object) -> str:
    """A cell as `never` matches it: 0 is 0.0, and a date is its midnight."""
    return re.sub(r"[.,]0*$|[ t]00:00:00$", "", word(value))


def _is_never(column: Column, never: object) -> np.ndarray:
    codes = NEVER if never is None else NEVER | {_code(never)}
    return np.array([_code(value) in codes for value in column.values], bool)


def _check_zeros(parts: list[ColumnFacts], name: str) -> None:
    """Asks for `never` if most infection times, or most event times, are 0."""
    kinds = np.concatenate([facts.kind for facts, times in parts if times is not None])
    zeros = np.concatenate([_is_never(times, 0)[facts.time] for facts, times in parts if times is not None])
    lower_bounds = among(Kind.INFECTED_FROM, Kind.ONSET_FROM, Kind.RECOVERED_FROM)
    for chosen in (kinds == Kind.INFECTED_AT, kinds == Kind.ONSET_AT, ~lower_bounds[kinds]):
        if 2 * zeros[chosen].sum() > chosen.sum():
            raise InputError(
                f"{name}: {zeros[chosen].sum():,} of {chosen.sum():,} event times are 0, which is often a code for no "
                'event. If so, give `never=0`; if 0 is a real time, give `never="none"`.'
            )
