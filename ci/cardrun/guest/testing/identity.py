"""Giving each test an id that is unique, and the same in every process of its batch.

pytest's own ids need be neither. A plugin may collect two tests under one id, and a parameter's id
may be a random number or the time.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence


def stable_ids(node_ids: Sequence[str], earlier_ids: Sequence[str]) -> list[str]:
    """An id for each of pytest's. `earlier_ids` are those of the batch's first process, if any."""
    ids = _number_duplicates(node_ids)
    if not earlier_ids:
        return ids

    appeared = _by_function(_missing_from(set(earlier_ids), ids))
    vanished = _by_function(_missing_from(set(ids), earlier_ids))

    # Where a function has lost as many ids as it has gained, its parameters have new names.
    earlier_names: dict[str, str] = {}
    for function, new_ids in appeared.items():
        if len(new_ids) == len(vanished[function]):
            earlier_names.update(zip(new_ids, vanished[function], strict=True))

    return [earlier_names.get(test_id, test_id) for test_id in ids]


def _number_duplicates(node_ids: Iterable[str]) -> list[str]:
    ids = []
    times_seen: Counter[str] = Counter()
    for node_id in node_ids:
        times_seen[node_id] += 1
        count = times_seen[node_id]
        ids.append(node_id if count == 1 else f"{node_id}[duplicate {count}]")
    return ids


def _missing_from(known: set[str], ids: Iterable[str]) -> list[str]:
    return [test_id for test_id in ids if test_id not in known]


def _by_function(ids: Iterable[str]) -> defaultdict[str, list[str]]:
    groups = defaultdict(list)
    for test_id in ids:
        groups[test_id.partition("[")[0]].append(test_id)
    return groups
