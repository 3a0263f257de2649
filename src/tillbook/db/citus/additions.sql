-- What a ledger on Citus has besides the tables of the migrations. `layout.py` also adds the account to some keys.

-- A receipt in `service_receipts` keeps each payment's id unique.
alter table payments drop constraint payments_id_key, add unique (id, account);

create table service_receipts (like receipts including all);

alter table writers add column home text collate "C" not null default '',
    drop constraint writers_pkey, add primary key (id, home);

-- The end of a call's id is the hash of its account, so the call is found without asking every worker.
create table account_hashes (
    hash    integer not null,
    account text collate "C" not null,
    primary key (hash, account)
);

-- One row, with a copy of what every batch must read. `facts.py` keeps it current.
-- Without a primary key on every table, the rebalancer refuses to start.
create table tillbook_facts (
    is_the_row          boolean primary key default true,
    format              integer,
    price_book          bigint,
    prices_made_at      timestamptz,
    has_service_budgets boolean,
    has_listed_models   boolean,
    closed_until        timestamptz,
    rate_limits_stamp   bigint,
    plans_id            text
);
insert into tillbook_facts default values;

-- A copy too. Every process needs these rows, so they must not depend on the worker that has the originals.
create table default_rate_limits (like rate_limits including indexes);

-- Each worker counts beats, and the coordinator notes the count. A worker with fewer than that has gone back in time.
create table worker_beats (
    home  text collate "C" primary key,
    beats bigint not null,
    at    timestamptz not null
);
create table worker_watch (
    home     text collate "C" primary key,
    beats    bigint not null,
    cluster  text,
    timeline text
);
