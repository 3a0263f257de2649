"""Watching which way a ledger's batches take to the database."""

CACHED, STALE, LOCKED = "from the cache", "stale", "under locks"


def backend_of(ledger):
    return getattr(ledger, "_async", ledger)._backend


def writer_of(ledger, account="acme"):
    """Return what commits an account's batches: the database, or on Citus one of its workers."""
    database = backend_of(ledger).database
    return database.cluster.worker_of(account) if database.cluster else database


def engine_of(ledger, account="acme"):
    engine = backend_of(ledger).services.engine
    return engine._queue_of(account) if backend_of(ledger).database.cluster else engine


def cache_of(ledger, account="acme"):
    return next(cache for cache in backend_of(ledger)._caches if account in cache.accounts)


def watch(ledger, account="acme"):
    """Return a list that gets a word for each commit that the account's writer tries."""
    writer, commits = writer_of(ledger, account), []
    write_if, transact = writer.write_if, writer.transact

    async def noting_write_if(assumed, changes):
        commits.append(CACHED if (is_stored := await write_if(assumed, changes)) else STALE)
        return is_stored

    async def noting_transact(batch, *, wait):
        commits.append(LOCKED)
        await transact(batch, wait=wait)

    writer.write_if, writer.transact = noting_write_if, noting_transact
    return commits
