"""What programs rely on, a line each, and how a later release can break it.

A line is a subject and its facts, and a subject is its owner and one more word:

    AsyncLedger.grant() reason: !required keyword str

A plain fact is offered, so it must stay. One that begins with `!` asks something of the caller, such as to give an
argument or to expect a null: it may go, but it may not come later.

A snapshot ends with a checksum, so that `update` is the only way to take a line out of it. `update` allows a break
only if an upgrade step in the changelog names its subject.
"""

import re
from hashlib import sha256
from pathlib import Path

REQUIRED, NULLABLE = "!required", "!nullable"

CHANGELOG = Path(__file__).parents[2] / "CHANGELOG.md"
STEPS_HEADING = "### Changes that break programs"

Promises = dict[str, set[str]]


def read(snapshot: Path) -> Promises:
    *lines, last = snapshot.read_text("utf-8").splitlines()
    if last != _checksum(lines):
        raise ValueError(f"{snapshot.name} was edited by hand. Restore it from git, and run `make snapshots`.")
    parts = (f"{line} ".partition(": ") for line in lines)
    return {subject: set(facts.split()) for subject, _, facts in parts}


def update(snapshot: Path, now: Promises, changelog: str) -> None:
    if snapshot.exists() and (found := unannounced(read(snapshot), now, changelog)):
        raise SystemExit("\n".join([f"{snapshot.name} is left as it was, since programs would break:", *found]))
    lines = [" ".join([f"{subject}:", *sorted(now[subject])]) for subject in sorted(now, key=str.split)]
    snapshot.write_text("\n".join([*lines, _checksum(lines)]) + "\n", "utf-8")


def breaks(before: Promises, now: Promises) -> list[str]:
    return sorted(f"{subject} {change}" for subject, change in _changes(before, now))


def unannounced(before: Promises, now: Promises, changelog: str) -> list[str]:
    """Return the breaks that no upgrade step names. Naming something that was removed also covers its parts."""
    named = _named_in_steps(changelog)
    named_and_removed = named & {_words(subject) for subject in before.keys() - now.keys()}

    def is_announced(words: tuple[str, ...]) -> bool:
        return words in named or any(words[: len(owner)] == owner for owner in named_and_removed)

    return sorted(
        f'{subject} {change}: name it in an upgrade step under "{STEPS_HEADING}" in CHANGELOG.md'
        for subject, change in _changes(before, now)
        if not is_announced(_words(subject))
    )


def _changes(before: Promises, now: Promises) -> list[tuple[str, str]]:
    found = [(subject, "was removed") for subject in before.keys() - now.keys()]
    for subject, facts in now.items():
        if subject in before:
            found += [(subject, f"has lost {fact}") for fact in before[subject] - facts if not fact.startswith("!")]
            found += [(subject, f"is now {fact[1:]}") for fact in facts - before[subject] if fact.startswith("!")]
        elif REQUIRED in facts and subject.rpartition(" ")[0] in before:
            found.append((subject, "is new, and required"))
    return found


def _named_in_steps(changelog: str) -> set[tuple[str, ...]]:
    """Return the code in the unreleased upgrade steps. A step says in bold what changed, and then what to do."""
    unreleased = changelog.partition("\n## Unreleased\n")[2].partition("\n## ")[0]
    items = unreleased.partition(f"\n{STEPS_HEADING}\n")[2].partition("\n### ")[0].split("\n- ")
    steps = [item for item in items if re.match(r"\*\*.+?\*\*\W*\w", item, re.DOTALL)]
    return {_words(span) for step in steps for span in re.findall(r"`([^`]+)`", step)}


def _words(subject: str) -> tuple[str, ...]:
    """Return a name without its punctuation, so that `Charge.digest` names that field in Python and over HTTP."""
    name = re.sub(r"^(import|gives|takes|config) |^Async(?=Ledger\.|Call\.)", "", subject)
    return tuple(re.findall(r"[^\s.()\[\]=]+", name))


def _checksum(lines: list[str]) -> str:
    return "# Written by `make snapshots`: " + sha256("\n".join(lines).encode()).hexdigest()[:16]


def default(value: object) -> set[str]:
    return set() if value is None else {word(f"default={value}")}


def word(text: object) -> str:
    return str(text).replace(" ", "")
