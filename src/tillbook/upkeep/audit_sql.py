"""The shape that most checks of the audit have."""


def differences(stored: str, derived: str) -> str:
    """Return SQL that finds where a counter differs from the sum behind it.

    Both queries give (account, item, amount).
    """
    return f"""
        with stored (account, item, amount) as ({stored}), derived (account, item, amount) as ({derived})
        select account, item, sum(stored), sum(derived) from (
            select account, item, amount as stored, 0 as derived from stored
            union all select account, item, 0, amount from derived
        ) as both_sides
        group by account, item having sum(stored) <> sum(derived)
    """
