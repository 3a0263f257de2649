-- Amounts are micro-dollars. Identifiers are compared by their bytes, which is fast and the same everywhere.

create table price_books (
    number     bigint primary key,
    created_at timestamptz not null,
    source     text not null,
    settings   json not null,
    providers  json not null,
    undone     json not null
);

create table accounts (
    id            text collate "C" primary key,
    credit_limit  bigint,
    paused        boolean not null,
    allowance     json,
    low_balance   bigint,
    display       json,
    card          json,
    auto_refill   json,
    payee         text,
    markups       json,
    budgeted      boolean not null,
    created_at    timestamptz not null,
    balance       bigint not null,
    held          bigint not null,
    sequence      bigint not null,
    debt          bigint not null,
    borrowed      bigint not null,
    repaid        bigint not null,
    recovery_debt bigint not null,
    refill_due_at timestamptz,
    due_at        timestamptz,
    waiting       boolean not null
) with (fillfactor = 50);
create index accounts_due on accounts (due_at) where due_at is not null;
create index accounts_to_refill on accounts (refill_due_at) where refill_due_at is not null;

create table grants (
    account        text collate "C" not null,
    number         bigint not null,
    kind           text not null,
    amount         bigint not null,
    remaining      bigint not null,
    live           boolean not null,
    expires_at     timestamptz,
    draw_order     bigint not null,
    from_allowance boolean not null,
    awaited        bigint not null,
    primary key (account, number)
) with (fillfactor = 50);
create index grants_live on grants (account) where live;

create table repayments (
    account text collate "C" not null,
    start   bigint not null,
    stop    bigint not null,
    "grant" bigint not null,
    primary key (account, stop)
);
create index repayments_paid on repayments (account, stop) where "grant" <> 0;

create table holds (
    id                  text collate "C" primary key,
    account             text collate "C" not null,
    amount              bigint not null,
    byok_cost           bigint not null,
    state               text not null,
    settling            text,
    model               text,
    alternatives        json,
    service_tier        text,
    max_output_tokens   bigint,
    price_book          bigint not null,
    markup_bps          bigint not null,
    markups             json,
    payees              json,
    provider_request_id text,
    usage_so_far        json,
    amount_so_far       bigint,
    ttl                 bigint not null,
    idempotency_key     text,
    placed_at           timestamptz not null,
    expires_at          timestamptz not null,
    closed_at           timestamptz,
    "user"              text,
    feature             text,
    run                 text,
    app                 text,
    key_id              text,
    byok                boolean not null,
    request_id          text,
    description         text,
    metadata            json
);
create index holds_open on holds (account) where state = 'open';
create index holds_expired on holds (id) where state = 'expired';

create table charges (
    id                  text collate "C" primary key,
    account             text collate "C" not null,
    amount              bigint not null,
    cost                bigint not null,
    refunded            bigint not null,
    absorbed            bigint not null,
    held                bigint,
    model               text,
    served_model        text,
    service_tier        text,
    usage               json,
    lines               json not null,
    estimated           boolean not null,
    price_book          bigint not null,
    markup_bps          bigint not null,
    discount_bps        bigint,
    payees              json,
    earnings            json,
    owed_until          bigint,
    provider_request_id text collate "C",
    occurred_at         timestamptz not null,
    booked_at           timestamptz not null,
    reconciled_at       timestamptz,
    entry_id            text,
    draws               json not null,
    digest              bigint not null,
    "user"              text,
    feature             text,
    run                 text,
    app                 text,
    key_id              text,
    byok                boolean not null,
    request_id          text collate "C",
    description         text,
    metadata            json
);
create index charges_of_account on charges (account, id);
create index charges_reported on charges (provider_request_id, digest) where provider_request_id is not null;
create index charges_of_run on charges (account, run, id) where run is not null;
create index charges_of_request on charges (request_id) where request_id is not null;
create index charges_owed on charges (account, owed_until) where owed_until is not null;

create table entries (
    id              text not null,
    account         text collate "C" not null,
    sequence        bigint not null,
    kind            text not null,
    amount          bigint not null,
    balance_after   bigint not null,
    house           text not null,
    moves           json not null,
    currency        text,
    rate            bigint,
    local_amount    bigint,
    charge_id       text collate "C",
    corrects        text,
    reason          text,
    actor           text,
    payment_id      text collate "C",
    idempotency_key text,
    occurred_at     timestamptz not null,
    booked_at       timestamptz not null,
    primary key (account, sequence)
);
create index entries_correcting on entries (charge_id) where kind <> 'charge';

create table house_entries (
    id          text collate "C" primary key,
    account     text collate "C" not null,
    about       text collate "C" not null,
    source      text not null,
    target      text not null,
    amount      bigint not null,
    occurred_at timestamptz not null,
    booked_at   timestamptz not null
);

create table reviews (
    id          text collate "C" primary key,
    account     text collate "C" not null,
    kind        text not null,
    message     text not null,
    charge_id   text collate "C",
    about       text,
    message_id  text,
    unbooked    json,
    proposal    json,
    created_at  timestamptz not null,
    resolution  text,
    resolved_by text,
    resolved_at timestamptz
);
create index reviews_open on reviews (created_at, id) where resolution is null;

create table budgets (
    id           text collate "C" primary key,
    account      text collate "C" not null,
    scope        text collate "C" not null,
    series       text collate "C" not null,
    counts_from  timestamptz not null,
    "limit"      bigint not null,
    "window"     text not null,
    timezone     text not null,
    "user"       text,
    key          text,
    run          text,
    feature      text,
    model        text,
    per          text,
    include_byok boolean not null,
    alert_only   boolean not null,
    notify_at    json not null,
    throttle_at  bigint not null
);
create index budgets_in_scope on budgets (account, scope);
create index budgets_of_series on budgets (series);

create table tallies (
    series     text collate "C" not null,
    period     bigint not null,
    subject    text collate "C" not null,
    shard      bigint not null,
    spent      bigint not null,
    held       bigint not null,
    notified   bigint not null,
    refused_at bigint not null,
    primary key (series, period, subject, shard)
) with (fillfactor = 50);

create table keys (
    id          text collate "C" primary key,
    account     text collate "C" not null,
    secret_hash text collate "C" not null unique,
    role        text not null,
    name        text,
    "user"      text,
    feature     text,
    app         text,
    models      json,
    created_at  timestamptz not null,
    expires_at  timestamptz,
    revoked_at  timestamptz
);
create index keys_of_account on keys (account, id);

create table outbox (
    id          text collate "C" primary key,
    account     text collate "C" not null,
    destination text collate "C" not null,
    body        json not null,
    charge      json,
    state       text not null,
    attempts    bigint not null,
    error       text,
    lease       text,
    review_id   text,
    created_at  timestamptz not null,
    due_at      timestamptz not null
);
create index outbox_due on outbox (destination, due_at) where state = 'pending';
create index outbox_unfinished on outbox (created_at, id) where state <> 'done';
create index outbox_deliveries on outbox (created_at) where (destination > 'webhook' or destination = 'mail');

create table top_ups (
    id           text collate "C" primary key,
    account      text collate "C" not null,
    rail         text not null,
    kind         text not null,
    method       text,
    live         boolean not null,
    state        text not null,
    amount       bigint not null,
    fee          bigint not null,
    currency     text not null,
    rate         bigint not null,
    local_amount bigint not null,
    local_fee    bigint not null,
    local_step   bigint not null,
    url          text,
    return_url   text,
    reference    text,
    card         json,
    payment_id   text collate "C",
    failure      text,
    created_at   timestamptz not null,
    expires_at   timestamptz not null
);
create index top_ups_of_account on top_ups (account, id);

create table payments (
    id             text collate "C" not null unique,
    account        text collate "C" not null,
    "grant"        bigint not null,
    entry_id       text not null,
    rail           text not null,
    top_up         text collate "C",
    is_provisional boolean not null,
    amount         bigint not null,
    fee            bigint not null,
    currency       text not null,
    rate           bigint not null,
    local_amount   bigint not null,
    local_fee      bigint not null,
    local_step     bigint not null,
    refunds        json not null,
    disputes       json not null,
    clawed_back    bigint not null,
    fee_returned   bigint not null,
    taken          json not null,
    owed           bigint not null,
    created_at     timestamptz not null,
    primary key (account, "grant")
);
create index payments_owing on payments (account) where owed > 0;

create table inbox (
    id         text collate "C" primary key,
    rail       text not null,
    payment_id text collate "C" not null,
    fact       json not null,
    created_at timestamptz not null,
    is_flagged boolean not null
);
create index inbox_of_payment on inbox (payment_id);

create table rates (
    currency text collate "C" primary key,
    day      text collate "C" not null,
    rate     bigint not null
);

create table listings (
    id         text collate "C" primary key,
    kind       text not null,
    owner      text collate "C" not null,
    markup_bps bigint not null,
    share_bps  bigint not null,
    hosted     boolean not null,
    active     boolean not null
);
create index listings_of_models on listings (id) where kind = 'model' and active;
create index listings_of_owner on listings (owner);

create table accruals (
    id         text collate "C" primary key,
    account    text collate "C" not null,
    owner      text collate "C" not null,
    kind       text not null,
    amount     bigint not null,
    house      text not null,
    about      text collate "C" not null,
    listing    text,
    "grant"    bigint,
    matures_at timestamptz not null,
    booked_at  timestamptz not null
);
-- The condition keeps a query that only groups by owner from walking all of this index.
create index accruals_of_owner on accruals (owner, matures_at, kind, amount) where owner is not null;
create index accruals_of_grant on accruals (account, "grant");

create table payouts (
    id         text collate "C" primary key,
    account    text collate "C" not null,
    method     text not null,
    amount     bigint not null,
    state      text not null,
    payee      text,
    reference  text,
    failure    text,
    actor      text,
    created_at timestamptz not null,
    checked_at timestamptz
);
create index payouts_of_account on payouts (account, id);

create table rollups (
    account            text collate "C" not null,
    grain              text collate "C" not null,
    period             text collate "C" not null,
    model              text collate "C" not null,
    key_id             text collate "C" not null,
    byok               boolean not null,
    shard              bigint not null,
    calls              bigint not null,
    input_tokens       bigint not null,
    output_tokens      bigint not null,
    cache_read_tokens  bigint not null,
    cache_write_tokens bigint not null,
    cost               bigint not null,
    amount             bigint not null,
    primary key (account, grain, period, model, key_id, byok, shard)
) with (fillfactor = 70);
-- Leaving out the service's rows keeps a look-up of those from walking every account's.
create index rollups_of_month on rollups (period) where grain = 'month' and account <> '';

create table variances (
    id          text collate "C" primary key,
    account     text collate "C" not null,
    provider    text not null,
    day         text collate "C" not null,
    model       text not null,
    reported    json not null,
    reported_at timestamptz not null,
    ours        json not null,
    price_book  bigint not null,
    markup_bps  bigint not null,
    amount      bigint not null,
    draws       json not null,
    waiting     bigint,
    review_id   text
);

create table runs (
    id         text collate "C" primary key,
    kind       text not null,
    subject    text,
    started_at timestamptz not null,
    ended_at   timestamptz,
    error      text,
    result     json
);
create index runs_of_kind on runs (kind, started_at, id);

create table sign_ins (
    secret_hash text collate "C" primary key,
    kind        text not null,
    token_id    text,
    link_hash   text,
    account     text,
    base_url    text,
    return_url  text,
    expires_at  timestamptz not null
);

create table receipts (
    scope     text collate "C" not null,
    operation text collate "C" not null,
    key       text collate "C" not null,
    digest    bigint not null,
    target    text not null,
    primary key (scope, operation, key)
);

-- Each connection's last committed batch: how it learns the outcome of a commit whose answer was lost.
create table writers (
    id      text collate "C" primary key,
    batch   bigint not null,
    used_at timestamptz not null
) with (fillfactor = 10);

create function refuse_change() returns trigger language plpgsql as $$
begin
    raise exception '% is append-only', tg_table_name;
end
$$;
create trigger entries_append_only before update or delete or truncate on entries
    for each statement execute function refuse_change();
create trigger house_entries_append_only before update or delete or truncate on house_entries
    for each statement execute function refuse_change();
create trigger accruals_append_only before update or delete or truncate on accruals
    for each statement execute function refuse_change();
create trigger price_books_append_only before update or delete or truncate on price_books
    for each statement execute function refuse_change();

-- These views hide what differs between the databases, so that audits and reports are written once.

create view append_only_tables as
    select tgrelid::regclass::text as name from pg_trigger
    where tgfoid = 'refuse_change'::regproc and tgenabled <> 'D';

create view entry_moves as
    select account, sequence, kind, booked_at,
        (move ->> 0)::bigint as grant_number, (move ->> 1)::bigint as amount
    from entries, json_array_elements(moves) as move;

create view charge_sums as
    select id, account, amount, cost, refunded, absorbed, reconciled_at, billed.*, drawn.*
    from charges,
        lateral (select sum((line ->> 4)::bigint) as lines_cost, sum((line ->> 5)::bigint) as lines_amount
                 from json_array_elements(lines) as line) as billed,
        lateral (select coalesce(sum((draw ->> 1)::bigint), 0) as drawn
                 from json_array_elements(draws) as draw) as drawn;

create view charge_earnings as
    select id, account, earning ->> 'owner' as owner, (earning ->> 'amount')::bigint as amount
    from charges, json_array_elements(earnings) as earning;

create view payment_sums as
    select *,
        (select coalesce(sum((draw ->> 1)::bigint), 0) from json_array_elements(taken) as draw) as covered,
        (select count(*) from json_array_elements(disputes) as d where d ->> 'state' in ('open', 'lost')) as disputed
    from payments, lateral (
        select coalesce(sum((r ->> 'amount')::bigint), 0) as asked_here,
            coalesce(sum((r ->> 'local_amount')::bigint) filter (where r -> 'amount' is null), 0) as elsewhere
        from json_array_elements(refunds) as r where r ->> 'state' not in ('rejected', 'failed')
    ) as refunded;

create view charge_usage as
    select *, to_char(occurred_at at time zone 'UTC', 'YYYY-MM-DD') as day,
        (usage ->> 'input_tokens')::bigint as input_tokens, (usage ->> 'output_tokens')::bigint as output_tokens,
        (usage ->> 'cache_read_tokens')::bigint as cache_read_tokens,
        (usage ->> 'cache_write_tokens')::bigint as cache_write_tokens
    from charges;

create view tally_totals as
    select series, period, '' as subject, 0 as shard, cast(sum(spent) as bigint) as spent,
        cast(sum(held) as bigint) as held, 0 as notified, 0 as refused_at
    from tallies group by series, period;
