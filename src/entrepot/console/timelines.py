"""A key's story on a grid: a column for each instant at which it changed, and a row for each load."""

from dataclasses import dataclass
from datetime import datetime
from itertools import groupby

from entrepot.flow.answers.story import Frame, Story, Version


@dataclass(frozen=True)
class Span:
    first: int  # column
    columns: int
    version: Version | None  # None while the key did not exist


@dataclass(frozen=True)
class Band:
    frame: Frame
    kind: str  # "first", "news", "correction" or "undo"
    spans: list[Span]
    altered: list[Span]  # where it differs from the band above
    fresh: list[Version]  # the versions that hold there


@dataclass(frozen=True)
class Picture:
    instants: list[datetime]
    bands: list[Band]


def draw(story: Story) -> Picture:
    """Columns are of one width, since changes a second and a year apart must both be seen."""
    frames = [*filter(None, [story.prior]), *story.frames]
    every = {at for frame in frames for at in _instants(frame)}
    instants = sorted(at for at in every if not story.cut or at >= story.cut)
    bands: list[Band] = []
    before = story.prior
    for frame in story.frames:
        now, was = _holding(frame, instants), _holding(before, instants)
        differs = [(a and a.state) != (b and b.state) for a, b in zip(now, was, strict=True)]
        if not any(differs) and bands:
            continue
        known = _instants(before) if before else []
        past = (
            any(d and at <= max(known) for d, at in zip(differs, instants, strict=True)) if known else False
        )
        kind = "undo" if frame.batch is None else "correction" if past else "news" if before else "first"
        altered = [s for s in _spans(now, differs) if differs[s.first]] if before else []
        born = next((place for place, version in enumerate(now) if version), len(now))
        spans = [span for span in _spans(now, [False] * len(now)) if span.first >= born]
        bands.append(Band(frame, kind, spans, altered, [s.version for s in altered if s.version]))
        before = frame
    return Picture(instants, bands)


def _instants(frame: Frame) -> list[datetime]:
    return [at for version in frame.versions for at in (version.start, version.end) if at]


def _holding(frame: Frame | None, instants: list[datetime]) -> list[Version | None]:
    versions = frame.versions if frame else []
    return [
        next((v for v in versions if v.start <= at and (not v.end or at < v.end)), None) for at in instants
    ]


def _spans(versions: list[Version | None], flags: list[bool]) -> list[Span]:
    found, first = [], 0
    for (version, _), same in groupby(zip(versions, flags, strict=True)):
        found.append(Span(first, len(list(same)), version))
        first += found[-1].columns
    return found
