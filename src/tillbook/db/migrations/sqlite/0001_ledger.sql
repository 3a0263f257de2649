-- Amounts are micro-dollars, times are microseconds since 1970 in UTC, and nested values are JSON.

create table price_books (
    number     integer primary key,
    created_at integer not null,
    source     text not null,
    settings   text not null,
    providers  text not null,
    undone     text not null
);

create table accounts (
    id            text primary key,
    credit_limit  integer,
    paused        integer not null,
    allowance     text,
    low_balance   integer,
    display       text,
    card          text,
    auto_refill   text,
    payee         text,
    markups       text,
    budgeted      integer not null,
    created_at    integer not null,
    balance       integer not null,
    held          integer not null,
    sequence      integer not null,
    debt          integer not null,
    borrowed      integer not null,
    repaid        integer not null,
    recovery_debt integer not null,
    refill_due_at integer,
    due_at        integer,
    waiting       integer not null
) without rowid;
create index accounts_due on accounts (due_at) where due_at is not null;
create index accounts_to_refill on accounts (refill_due_at) where refill_due_at is not null;

create table grants (
    account        text not null,
    number         integer not null,
    kind           text not null,
    amount         integer not null,
    remaining      integer not null,
    live           integer not null,
    expires_at     integer,
    draw_order     integer not null,
    from_allowance integer not null,
    awaited        integer not null,
    primary key (account, number)
) without rowid;
create index grants_live on grants (account) where live;

create table repayments (
    account text not null,
    start   integer not null,
    stop    integer not null,
    "grant" integer not null,
    primary key (account, stop)
) without rowid;
-- Without "grant" among its columns, the planner prefers the primary key.
create index repayments_paid on repayments (account, stop, "grant") where "grant" <> 0;

create table holds (
    id                  text primary key,
    account             text not null,
    amount              integer not null,
    byok_cost           integer not null,
    state               text not null,
    settling            text,
    model               text,
    alternatives        text,
    service_tier        text,
    max_output_tokens   integer,
    price_book          integer not null,
    markup_bps          integer not null,
    markups             text,
    payees              text,
    provider_request_id text,
    usage_so_far        text,
    amount_so_far       integer,
    ttl                 integer not null,
    idempotency_key     text,
    placed_at           integer not null,
    expires_at          integer not null,
    closed_at           integer,
    "user"              text,
    feature             text,
    run                 text,
    app                 text,
    key_id              text,
    byok                integer not null,
    request_id          text,
    description         text,
    metadata            text
) without rowid;
create index holds_open on holds (account) where state = 'open';
create index holds_expired on holds (id) where state = 'expired';

create table charges (
    id                  text primary key,
    account             text not null,
    amount              integer not null,
    cost                integer not null,
    refunded            integer not null,
    absorbed            integer not null,
    held                integer,
    model               text,
    served_model        text,
    service_tier        text,
    usage               text,
    lines               text not null,
    estimated           integer not null,
    price_book          integer not null,
    markup_bps          integer not null,
    discount_bps        integer,
    payees              text,
    earnings            text,
    owed_until          integer,
    provider_request_id text,
    occurred_at         integer not null,
    booked_at           integer not null,
    reconciled_at       integer,
    entry_id            text,
    draws               text not null,
    digest              integer not null,
    "user"              text,
    feature             text,
    run                 text,
    app                 text,
    key_id              text,
    byok                integer not null,
    request_id          text,
    description         text,
    metadata            text
);
create index charges_of_account on charges (account, id);
create index charges_reported on charges (provider_request_id, digest) where provider_request_id is not null;
create index charges_of_run on charges (account, run, id) where run is not null;
create index charges_of_request on charges (request_id) where request_id is not null;
create index charges_owed on charges (account, owed_until) where owed_until is not null;

create table entries (
    id              text not null,
    account         text not null,
    sequence        integer not null,
    kind            text not null,
    amount          integer not null,
    balance_after   integer not null,
    house           text not null,
    moves           text not null,
    currency        text,
    rate            integer,
    local_amount    integer,
    charge_id       text,
    corrects        text,
    reason          text,
    actor           text,
    payment_id      text,
    idempotency_key text,
    occurred_at     integer not null,
    booked_at       integer not null,
    primary key (account, sequence)
) without rowid;
create index entries_correcting on entries (charge_id) where kind <> 'charge';

create table house_entries (
    id          text primary key,
    account     text not null,
    about       text not null,
    source      text not null,
    target      text not null,
    amount      integer not null,
    occurred_at integer not null,
    booked_at   integer not null
);

create table reviews (
    id          text primary key,
    account     text not null,
    kind        text not null,
    message     text not null,
    charge_id   text,
    about       text,
    message_id  text,
    unbooked    text,
    proposal    text,
    created_at  integer not null,
    resolution  text,
    resolved_by text,
    resolved_at integer
);
create index reviews_open on reviews (created_at, id) where resolution is null;

create table budgets (
    id           text primary key,
    account      text not null,
    scope        text not null,
    series       text not null,
    counts_from  integer not null,
    "limit"      integer not null,
    "window"     text not null,
    timezone     text not null,
    "user"       text,
    key          text,
    run          text,
    feature      text,
    model        text,
    per          text,
    include_byok integer not null,
    alert_only   integer not null,
    notify_at    text not null,
    throttle_at  integer not null
);
create index budgets_in_scope on budgets (account, scope);
create index budgets_of_series on budgets (series);

create table tallies (
    series     text not null,
    period     integer not null,
    subject    text not null,
    shard      integer not null,
    spent      integer not null,
    held       integer not null,
    notified   integer not null,
    refused_at integer not null,
    primary key (series, period, subject, shard)
) without rowid;

create table keys (
    id          text primary key,
    account     text not null,
    secret_hash text not null unique,
    role        text not null,
    name        text,
    "user"      text,
    feature     text,
    app         text,
    models      text,
    created_at  integer not null,
    expires_at  integer,
    revoked_at  integer
);
create index keys_of_account on keys (account, id);

create table outbox (
    id          text primary key,
    account     text not null,
    destination text not null,
    body        text not null,
    charge      text,
    state       text not null,
    attempts    integer not null,
    error       text,
    lease       text,
    review_id   text,
    created_at  integer not null,
    due_at      integer not null
);
create index outbox_due on outbox (destination, due_at) where state = 'pending';
create index outbox_unfinished on outbox (created_at, id) where state <> 'done';
create index outbox_deliveries on outbox (created_at) where (destination > 'webhook' or destination = 'mail');

create table top_ups (
    id           text primary key,
    account      text not null,
    rail         text not null,
    kind         text not null,
    method       text,
    live         integer not null,
    state        text not null,
    amount       integer not null,
    fee          integer not null,
    currency     text not null,
    rate         integer not null,
    local_amount integer not null,
    local_fee    integer not null,
    local_step   integer not null,
    url          text,
    return_url   text,
    reference    text,
    card         text,
    payment_id   text,
    failure      text,
    created_at   integer not null,
    expires_at   integer not null
);
create index top_ups_of_account on top_ups (account, id);

create table payments (
    id             text not null unique,
    account        text not null,
    "grant"        integer not null,
    entry_id       text not null,
    rail           text not null,
    top_up         text,
    is_provisional integer not null,
    amount         integer not null,
    fee            integer not null,
    currency       text not null,
    rate           integer not null,
    local_amount   integer not null,
    local_fee      integer not null,
    local_step     integer not null,
    refunds        text not null,
    disputes       text not null,
    clawed_back    integer not null,
    fee_returned   integer not null,
    taken          text not null,
    owed           integer not null,
    created_at     integer not null,
    primary key (account, "grant")
);
create index payments_owing on payments (account) where owed > 0;

create table inbox (
    id         text primary key,
    rail       text not null,
    payment_id text not null,
    fact       text not null,
    created_at integer not null,
    is_flagged integer not null
);
create index inbox_of_payment on inbox (payment_id);

create table rates (
    currency text primary key,
    day      text not null,
    rate     integer not null
);

create table listings (
    id         text primary key,
    kind       text not null,
    owner      text not null,
    markup_bps integer not null,
    share_bps  integer not null,
    hosted     integer not null,
    active     integer not null
);
create index listings_of_models on listings (id) where kind = 'model' and active;
create index listings_of_owner on listings (owner);

create table accruals (
    id         text primary key,
    account    text not null,
    owner      text not null,
    kind       text not null,
    amount     integer not null,
    house      text not null,
    about      text not null,
    listing    text,
    "grant"    integer,
    matures_at integer not null,
    booked_at  integer not null
);
create index accruals_of_owner on accruals (owner, matures_at, kind, amount);
create index accruals_of_grant on accruals (account, "grant");

create table payouts (
    id         text primary key,
    account    text not null,
    method     text not null,
    amount     integer not null,
    state      text not null,
    payee      text,
    reference  text,
    failure    text,
    actor      text,
    created_at integer not null,
    checked_at integer
);
create index payouts_of_account on payouts (account, id);

create table rollups (
    account            text not null,
    grain              text not null,
    period             text not null,
    model              text not null,
    key_id             text not null,
    byok               integer not null,
    shard              integer not null,
    calls              integer not null,
    input_tokens       integer not null,
    output_tokens      integer not null,
    cache_read_tokens  integer not null,
    cache_write_tokens integer not null,
    cost               integer not null,
    amount             integer not null,
    primary key (account, grain, period, model, key_id, byok, shard)
) without rowid;

create table variances (
    id          text primary key,
    account     text not null,
    provider    text not null,
    day         text not null,
    model       text not null,
    reported    text not null,
    reported_at integer not null,
    ours        text not null,
    price_book  integer not null,
    markup_bps  integer not null,
    amount      integer not null,
    draws       text not null,
    waiting     integer,
    review_id   text
);

create table runs (
    id         text primary key,
    kind       text not null,
    subject    text,
    started_at integer not null,
    ended_at   integer,
    error      text,
    result     text
);
create index runs_of_kind on runs (kind, started_at, id);

create table sign_ins (
    secret_hash text primary key,
    kind        text not null,
    token_id    text,
    link_hash   text,
    account     text,
    base_url    text,
    return_url  text,
    expires_at  integer not null
);

create table receipts (
    scope     text not null,
    operation text not null,
    key       text not null,
    digest    integer not null,
    target    text not null,
    primary key (scope, operation, key)
) without rowid;

create trigger entries_no_update before update on entries
    begin select raise(abort, 'entries is append-only'); end;
create trigger entries_no_delete before delete on entries
    begin select raise(abort, 'entries is append-only'); end;
create trigger house_entries_no_update before update on house_entries
    begin select raise(abort, 'house_entries is append-only'); end;
create trigger house_entries_no_delete before delete on house_entries
    begin select raise(abort, 'house_entries is append-only'); end;
create trigger accruals_no_update before update on accruals
    begin select raise(abort, 'accruals is append-only'); end;
create trigger accruals_no_delete before delete on accruals
    begin select raise(abort, 'accruals is append-only'); end;
create trigger price_books_no_update before update on price_books
    begin select raise(abort, 'price_books is append-only'); end;
create trigger price_books_no_delete before delete on price_books
    begin select raise(abort, 'price_books is append-only'); end;

-- These views hide what differs between the databases, so that audits and reports are written once.

create view append_only_tables as
    select tbl_name as name from sqlite_master
    where type = 'trigger' and name in (tbl_name || '_no_update', tbl_name || '_no_delete')
    group by tbl_name having count(*) = 2;

create view entry_moves as
    select account, sequence, kind, booked_at,
        json_extract(move.value, '$[0]') as grant_number, json_extract(move.value, '$[1]') as amount
    from entries, json_each(moves) as move;

create view charge_sums as
    select id, account, amount, cost, refunded, absorbed, reconciled_at,
        (select sum(json_extract(value, '$[4]')) from json_each(lines)) as lines_cost,
        (select sum(json_extract(value, '$[5]')) from json_each(lines)) as lines_amount,
        (select coalesce(sum(json_extract(value, '$[1]')), 0) from json_each(draws)) as drawn
    from charges;

create view charge_earnings as
    select charges.id, account, json_extract(value, '$.owner') as owner, json_extract(value, '$.amount') as amount
    from charges, json_each(earnings);

create view payment_sums as
    select *,
        (select coalesce(sum(json_extract(value, '$[1]')), 0) from json_each(taken)) as covered,
        (select count(*) from json_each(disputes) where json_extract(value, '$.state') in ('open', 'lost')) as disputed,
        (select coalesce(sum(json_extract(value, '$.amount')), 0) from json_each(refunds)
         where json_extract(value, '$.state') not in ('rejected', 'failed')) as asked_here,
        (select coalesce(sum(json_extract(value, '$.local_amount')), 0) from json_each(refunds)
         where json_extract(value, '$.state') not in ('rejected', 'failed')
            and json_extract(value, '$.amount') is null) as elsewhere
    from payments;

create view charge_usage as
    select *, date(occurred_at / 1000000, 'unixepoch') as day,
        json_extract(usage, '$.input_tokens') as input_tokens, json_extract(usage, '$.output_tokens') as output_tokens,
        json_extract(usage, '$.cache_read_tokens') as cache_read_tokens,
        json_extract(usage, '$.cache_write_tokens') as cache_write_tokens
    from charges;

create view tally_totals as
    select series, period, '' as subject, 0 as shard, cast(sum(spent) as bigint) as spent,
        cast(sum(held) as bigint) as held, 0 as notified, 0 as refused_at
    from tallies group by series, period;
