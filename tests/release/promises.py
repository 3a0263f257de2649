"""What programs rely on, a line each, and how a later release can break it.

A line is a subject and its facts, and a subject is its owner and one more word:

    AsyncLedger.grant() reason: !required keyword str

A plain fact is offered, so it must stay. One that begins with `!` asks something of the caller, such as to give an
argument or to expect a null: it may go, but it may not come later.
"""

from pathlib import Path

REQUIRED, NULLABLE = "!required", "!nullable"

Promises = dict[str, set[str]]


def read(snapshot: Path) -> Promises:
    lines = (f"{line} ".partition(": ") for line in snapshot.read_text("utf-8").splitlines())
    return {subject: set(facts.split()) for subject, _, facts in lines}


def breaks(before: Promises, now: Promises) -> list[str]:
    found = [f"{subject} was removed" for subject in before.keys() - now.keys()]
    for subject, facts in now.items():
        if subject in before:
            found += [f"{subject} has lost {fact}" for fact in before[subject] - facts if not fact.startswith("!")]
            found += [f"{subject} is now {fact[1:]}" for fact in facts - before[subject] if fact.startswith("!")]
        elif REQUIRED in facts and subject.rpartition(" ")[0] in before:
            found.append(f"{subject} is new, and required")
    return sorted(found)


def update(snapshot: Path, now: Promises) -> None:
    if snapshot.exists() and (found := breaks(read(snapshot), now)):
        raise SystemExit("\n".join([f"{snapshot.name} is left as it was, since programs would break:", *found]))
    lines = (" ".join([f"{subject}:", *sorted(now[subject])]) for subject in sorted(now, key=str.split))
    snapshot.write_text("\n".join(lines) + "\n", "utf-8")


def default(value: object) -> set[str]:
    return set() if value is None else {word(f"default={value}")}


def word(text: object) -> str:
    return str(text).replace(" ", "")
