"""Finding the distinct values among 64-bit keys, by a hash table without loops.

Rows write their numbers to their slots, and those that find another key there go on to a further
table. It is three times as fast as Polars' own coding of text. With a million groups, two share a
64-bit hash once in 40 million data sets.
"""

import numpy as np

from partialpool.base import work
from partialpool.base.arrays import Array

_CACHED_BITS = 18  # of a table that stays in the cache
_GOLDEN = 0x9E3779B97F4A7C15


class Slots:
    def __init__(self, keys: Array) -> None:
        """There must be fewer than 2³¹."""
        bits = min(max(len(keys).bit_length() - 2, 1), _CACHED_BITS)
        self._places, holders, rows = _placed(keys, _GOLDEN, bits)
        members, self._size, multiplier = [holders], 1 << bits, _GOLDEN
        while len(rows):
            multiplier, bits = multiplier * _GOLDEN % 2**64, len(rows).bit_length()
            places, holders, lost = _placed(keys[rows], multiplier, bits)
            self._places[rows] = places + self._size
            members.append(rows[holders].astype(np.int32))
            rows, self._size = rows[lost], self._size + (1 << bits)
        self.members = np.sort(np.concatenate(members))  # one row for each key

    def codes(self, order: Array) -> Array:
        """Each row's place in an order of the members. It writes over the slots."""
        rank, codes = np.empty(self._size, np.int32), self._places
        rank[codes[self.members[order]]] = np.arange(len(order))

        def look_up(part: slice) -> None:
            codes[part] = rank.take(codes[part])

        work.in_stretches(look_up, len(codes))
        return codes


def _placed(keys: Array, multiplier: int, bits: int) -> tuple[Array, Array, Array]:
    """Each key's slot, the rows that hold the slots, and the rows that lost to other keys."""
    places, table = np.empty(len(keys), np.intp), np.full(1 << bits, -1, np.int32)
    for part in work.stretches(len(keys)):
        slots = np.multiply(keys[part], np.uint64(multiplier), out=places[part].view(np.uint64))
        slots >>= np.uint64(64 - bits)
        table[places[part]] = np.arange(part.start, part.stop, dtype=np.int32)
    held = keys.take(table) if len(keys) else keys

    def lost(part: slice) -> Array:
        return part.start + np.flatnonzero(held.take(places[part]) != keys[part])

    return (
        places,
        table.compress(table >= 0),
        np.concatenate([places[:0], *work.in_stretches(lost, len(keys))]),
    )
