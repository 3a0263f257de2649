"""The totals, and whether they are good enough."""

import tomllib
from collections import Counter
from pathlib import Path

LEAST_KILLED = 95

Explained = dict[str, set[str]]
"""By a function's name, the changes to it that are known to survive."""


def read_explanations() -> Explained:
    """Each domain's file lists survivors, as `make mutants` prints them, under the reason why no test catches them."""
    explained: Explained = {}
    for path in Path(__file__).with_name("survivors").glob("*.toml"):
        for group in tomllib.loads(path.read_text())["survivors"]:
            if not group.pop("why", None):
                raise ValueError(f"{path.name} gives no reason for {', '.join(group)}.")
            for function, changes in group.items():
                explained.setdefault(function, set()).update(changes)
    return explained


def report(fates: dict[tuple[str, str], str], explained: Explained) -> tuple[list[str], bool]:
    """Lines to print, and whether the run has passed. `fates` are by function and change."""
    counts = Counter(fates.values())
    survivors = {mutant for mutant, fate in fates.items() if fate == "survived"}
    known = {(function, change) for function, changes in explained.items() for change in changes}
    caught, scored = counts["killed"] + counts["timed out"], len(fates) - counts["excluded"]
    lines = [f"Not explained: {name}: {change}" for name, change in sorted(survivors - known)]
    lines += [f"Explained, but no survivor: {name}: {change}" for name, change in sorted(known - survivors)]
    totals = (f"{counts[fate]:,} {fate}" for fate in ("killed", "timed out", "survived", "excluded"))
    lines += [
        f"{len(fates):,} mutants: {', '.join(totals)}.",
        "Excluded are those that pad the message of a raised error or change its letter case.",
        f"Of the rest, {caught / scored:.2%} were killed or timed out; the least allowed is {LEAST_KILLED}%.",
    ]
    return lines, survivors == known and 100 * caught >= LEAST_KILLED * scored
