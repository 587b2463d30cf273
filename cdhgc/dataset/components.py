"""Connected components of subjects who share a key."""

from collections.abc import Hashable, Iterable

# A subject id, and a key that it may share with others.
Link = tuple[str, Hashable]


def find_components(links: Iterable[Link]) -> dict[str, str]:
    """For each subject who is linked to another, the least id in their connected component."""
    parents: dict[str, str] = {}

    def find_root(subject: str) -> str:
        while (parent := parents.setdefault(subject, subject)) != subject:
            parents[subject], subject = parents[parent], parents[parent]
        return subject

    first_holders: dict[Hashable, str] = {}
    for subject, key in links:
        if (other := first_holders.setdefault(key, subject)) != subject:
            root, child = sorted([find_root(subject), find_root(other)])
            parents[child] = root
    return {subject: find_root(subject) for subject in list(parents)}
