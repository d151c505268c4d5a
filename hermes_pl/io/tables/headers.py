"""What a column is for, by its header."""

import re
from collections.abc import Iterable, Mapping, Sequence

from hermes_pl.errors import InputError
from hermes_pl.validation import word

Rename = Mapping[str, str] | None


def _synonyms(**roles: str) -> dict[str, str]:
    return {name: role for role, names in roles.items() for name in [role.replace("_", ""), *names.split()]}


EDGE_ROLES = _synonyms(
    source="from sender src fromnode fromnodeid fromid sourceid sourcenode node1 nodea id1 ego u i",
    target="to receiver recipient dst dest destination tonode tonodeid toid targetid targetnode node2 nodeb id2 alter "
    "v j",
    weight="weights",
    time="t day date timestamp datetime step",
    type="",
    layer="",
)
OTHER_ENDS = [
    dict.fromkeys(sources.split(), "source") | dict.fromkeys(targets.split(), "target")
    for sources, targets in [
        ("infector infectorid infectedby", "infectee infecteeid target"),
        ("infector infectorid infectedby", "case caseid id"),
        ("case caseid indexcase indexid", "contact contactid"),
        ("tail actor usera persona ida", "head recipient userb personb idb"),
        ("user1 person1 vertex1 v1 x1", "user2 person2 vertex2 v2 x2"),
    ]
]
"""Each serves only as a pair, and in this order: beside an infector, a `source` is where an infection happened."""

SPELL_ROLES = _synonyms(
    time="start starttime startdate datestart begin onset first firstcontact datefirstcontact dateoffirstcontact",
    end="endtime enddate dateend stop until last lastcontact datelastcontact dateoflastcontact",
    terminus="",
)
OBSERVATION_ROLES = _synonyms(
    node="id nodeid person personid individual patient patientid caseid user userid",
    time="t day date timestamp datetime step week",
    state="status result testresult",
    infected="infection infectiontime infectiondate infectionday infectedat infectedon dateinfected dateofinfection",
    onset="onsetdate dateonset dateofonset onsettime onsetday dtonset",
    onset_min="",
    onset_max="",
    recovered="recovery recoverytime recoverydate recoveryday recoveredat recoveredon daterecovered removed",
    infected_min="infectionmin",
    infected_max="infectionmax",
    recovered_min="recoverymin",
    recovered_max="recoverymax",
    source_weight="",
    observed_until="",
    outbreak="cascade outbreakid cascadeid",
)
OTHER_ROLES = OBSERVATION_ROLES | _synonyms(
    node="case casenumber caseno subject subjectid participant participantid uuid name",
    onset="symptomonset symptomonsetdate symptomsonset dateofsymptomonset datesymptomonset onsetofsymptoms",
    recovered="dateofrecovery daterecovery",
)
"""These serve only where the first leave a table without nodes or events."""


def header_key(header: object) -> str:
    """A header without case, spaces, punctuation or a bracketed unit."""
    return re.sub(r"\(.*\)|\[.*\]|[\W_]", "", word(header))


def roles_of(headers: Iterable[object], synonyms: Mapping[str, str], rename: Rename) -> list[str | None]:
    ours = {header_key(theirs): header_key(ours) for theirs, ours in (rename or {}).items()}
    return [synonyms.get(ours.get(key, key)) for key in map(header_key, headers)]


def locate(headers: Sequence[str], wanted: str, option: str, name: str) -> int:
    """The position of the column that an option names."""
    for spelling in (str.strip, header_key):
        matches = [position for position, header in enumerate(headers) if spelling(header) == spelling(wanted)]
        if len(matches) == 1:
            return matches[0]
    raise InputError(f"`{option}` names {wanted!r}, which must be exactly one of the columns of {name}: {headers}.")


def renamed(headers: Sequence[str], rename: Rename, name: str) -> dict[int, str]:
    """Our header for each column that `rename` names. Its other entries may be for another table."""
    keys = set(map(header_key, headers))
    return {locate(headers, k, "rename", name): ours for k, ours in (rename or {}).items() if header_key(k) in keys}


def find_roles(headers: Sequence[str], synonyms: Mapping[str, str], name: str, rename: Rename = None) -> dict[str, int]:
    """The position of each role's column. Headers that the user has renamed win over synonyms."""
    chosen = renamed(headers, rename, name)
    roles: dict[str, int] = {}
    for position in [*chosen, *(position for position in range(len(headers)) if position not in chosen)]:
        role = synonyms.get(header_key(chosen.get(position, headers[position])))
        if role is None:
            continue
        if role not in roles:
            roles[role] = position
        elif position in chosen or roles[role] not in chosen:
            raise InputError(
                f"{name}: the columns {headers[roles[role]]!r} and {headers[position]!r} could both be `{role}`. "
                f"Remove one, or choose with `rename`."
            )
    return roles
