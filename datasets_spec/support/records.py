"""The files that noisydt writes, as typed records, and how any two records differ."""

import json
from dataclasses import Field, asdict, dataclass, fields, is_dataclass
from typing import Any

import msgspec

from datasets_spec.errors import NoisydtError
from datasets_spec.support.options import Request, flag_of

ONLY_IF_SET = {"code", "curve"}  # keys that a file lacks, rather than has as null


@dataclass(frozen=True, kw_only=True)
class Record:
    format_version: int = 1

    @classmethod
    def upgrade(cls, raw: dict[str, Any]) -> dict[str, Any]:
        """What an earlier release wrote, as today's would have."""
        return raw


def load[R: Record](
    kind: type[R], content: bytes | dict[str, Any], name: object, damaged: NoisydtError
) -> R:
    try:
        raw = json.loads(content) if isinstance(content, bytes) else content
        if (version := raw["format_version"]) in range(1, kind.format_version + 1):
            current = kind.upgrade(raw) | {"format_version": kind.format_version}
            return msgspec.convert(current, kind)
    except msgspec.ValidationError, NoisydtError, ValueError, LookupError, TypeError:
        raise damaged from None
    raise NoisydtError(
        f"{name} has format version {version}, and this noisydt reads version "
        f"{kind.format_version}. Upgrade noisydt."
    )


def plain(record: Any) -> dict[str, Any]:
    def as_dict(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        return {key: value for key, value in pairs if value is not None or key not in ONLY_IF_SET}

    return asdict(record, dict_factory=as_dict)


def as_json(record: Record) -> bytes:
    return json.dumps(plain(record), indent=2).encode()


@dataclass(frozen=True)
class Difference:
    """Both sides, worded as the user would type them."""

    there: str
    asked: str


def differences(there: Any, asked: Any) -> list[Difference]:
    """Between two records of a kind. An empty list means that they are the same experiment.

    Later parts follow from earlier ones, as a recipe's settings do from its name. So a nested
    record is looked at only if the plain fields, and the records before it, agree.
    """
    own, nested = [], []
    for each in fields(there):
        ours, theirs = getattr(there, each.name), getattr(asked, each.name)
        if each.compare and is_dataclass(ours):
            nested.append(differences(ours, theirs))
        elif each.compare and ours != theirs:
            own.append(Difference(_spell(there, each, ours), _spell(there, each, theirs)))
    return next(filter(None, [own, *nested]), [])


def made_with(found: list[Difference]) -> str:
    """Only the existing side: the other may be a default that the user has never seen."""
    return f"was made with {', '.join(each.there for each in found)}"


def _spell(record: object, each: Field[Any], value: object) -> str:
    shown = f"{value:.12g}" if isinstance(value, float) else str(value)
    if not isinstance(record, Request):
        return f"{each.name.replace('_', ' ')} {shown}"
    flag = flag_of(each)
    if record.SPELLING == Request.SPELLING and (value is None or isinstance(value, bool)):
        return f"--{flag}" if value else f"no --{flag}"
    return record.SPELLING.format(flag=flag, name=each.name, value=shown.lower())
