"""Which release to read next, in the search for the newest that works."""

from __future__ import annotations

from collections.abc import Hashable, Mapping

MAX_READS = 16  # of one package's releases
_READS_BEFORE_REFUSING = 8  # where all that were read fail alike


def next_to_read(count: int, faults: Mapping[int, Hashable], chosen: int | None) -> int | None:
    """Pick a release among `count`, newest first; none when no unread one is likely to be better.

    `faults` has the kind of fault of each release that was read and not chosen, and `chosen` the place of the one that
    was. The steps back double in length. Releases between two that fail alike are taken to fail too, and any other gap
    is halved: what works lies between too new and too old.
    """
    known = {**faults, **({} if chosen is None else {chosen: None})}
    if 0 not in known:
        return 0 if count else None
    if len(known) >= MAX_READS:
        return None
    places = sorted(place for place in known if chosen is None or place <= chosen)
    gaps = [(newer, older) for newer, older in zip(places, places[1:]) if older - newer > 1]
    for newer, older in gaps:
        if known[newer] != known[older]:
            return (newer + older) // 2
    if chosen is not None:
        return None
    if places[-1] < count - 1:
        return min(2 * places[-1] + 1, count - 1)
    return sum(gaps[0]) // 2 if gaps and len(known) < _READS_BEFORE_REFUSING else None
