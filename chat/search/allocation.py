"""Dynamic beam allocation (Post and Vilar, 2018): sharing the beam when phrases are required.

A beam that has spent probability on a phrase would lose to any that has put it off. So candidates
compete only within a bank, those with the same headway, and the banks take turns.
"""

import heapq
from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import chain, islice, zip_longest

from beamchat.chat.search.beam import Beam


def allocate(streams: list[Iterator[Beam]], wanted: Iterable[Beam], width: int) -> Iterator[Beam]:
    """Rank children. A stream holds one beam's, best first; those `wanted` make headway."""
    wanted = list(wanted)  # before the streams use their rows up
    each_best = [child for stream in streams for child in islice(stream, 1)]
    others = heapq.merge(*streams, key=lambda child: -child.priority)
    pool = {_identity(child): child for child in chain(each_best, islice(others, width), wanted)}
    yield from _in_turns(sorted(pool.values(), key=lambda child: -child.priority))
    yield from (child for child in others if _identity(child) not in pool)


def _in_turns(children: list[Beam]) -> list[Beam]:
    banks: defaultdict[int, list[Beam]] = defaultdict(list)
    for child in children:
        banks[child.constraint.headway if child.constraint else 0].append(child)
    rounds = zip_longest(*(banks[headway] for headway in sorted(banks, reverse=True)))
    order = [child for turn in rounds for child in turn if child]
    # With more banks than beams, the last would never have a turn. The likeliest child goes second:
    # it is the one that can still reach the place where a phrase belongs.
    return list(dict.fromkeys([*order[:1], *children[:1], *order]))


def _identity(child: Beam) -> tuple[int, int]:
    return child.row, int(child.tokens[-1])
