-- Format 2, in six parts: rebuilt tables, new columns, new tables, views, format 1's rows, and indexes.
-- `upkeep/model_names.py` runs afterwards in the same transaction, to do what SQL alone cannot.

-- This lock waits for the batches that older processes have under way.
lock table accounts in access exclusive mode;  -- postgres only

-- All but `charge_usage` are made again below.
drop view tally_totals;
drop view payment_sums;
drop view charge_usage;
drop view charge_sums;
drop index charges_of_account;
drop index charges_reported;

-- ====================================================================================================
-- 1. Rebuilt tables
-- ====================================================================================================

-- # Budgets are named within their account

alter table budgets drop constraint budgets_pkey, add primary key (account, id);  -- postgres only

-- sqlite only
create table budgets_by_account (
    id           text not null,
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
    throttle_at  integer not null,
    primary key (account, id)
);

insert into budgets_by_account select * from budgets;  -- sqlite only
drop table budgets;  -- sqlite only
alter table budgets_by_account rename to budgets;  -- sqlite only
create index budgets_of_series on budgets (series);  -- sqlite only

-- # Tallies belong to their budget's account

-- A deleted budget's tallies, which only waited for the purge, are left behind.
create table tallies_by_account (
    series     text collate "C" not null,
    period     bigint not null,
    subject    text collate "C" not null,
    account    text collate "C" not null,
    shard      bigint not null,
    spent      bigint not null,
    held       bigint not null,
    notified   bigint not null,
    refused_at bigint not null,
    leased     bigint not null,
    constraint tallies_key primary key (series, period, subject, account, shard)
) without rowid;

insert into tallies_by_account
select series, period, subject, account, shard, spent, held, notified, refused_at, 0 from tallies join budgets using (series);

drop table tallies;
alter table tallies_by_account rename to tallies;
alter table tallies set (fillfactor = 50);  -- postgres only

-- # Rollups serve any time zone

-- On Citus, `home` puts a row on the same worker as the calls that it counts. Elsewhere it is empty.
create table month_costs (
    month text collate "C" not null,
    model text collate "C" not null,
    shard bigint not null,
    home  text collate "C" not null default '',
    calls bigint not null,
    cost  bigint not null,
    primary key (month, model, shard, home)
) without rowid;

insert into month_costs (month, model, shard, calls, cost)
select period, model, 0, sum(calls), sum(case when byok then 0 else cost end) from rollups
where account = '' and grain = 'month' group by period, model;

-- The new rollups start with no coverage. Until a job has made them, sums come from the calls.
drop table rollups;

create table rollups (
    scope              text collate "C" not null,
    label              text collate "C" not null,
    span               bigint not null,
    start              bigint not null,
    value              text collate "C" not null,
    byok               boolean not null,
    calls              bigint not null,
    input_tokens       bigint not null,
    output_tokens      bigint not null,
    cache_read_tokens  bigint not null,
    cache_write_tokens bigint not null,
    cost               bigint not null,
    amount             bigint not null,
    primary key (scope, label, span, start, value, byok)
) without rowid;

alter table rollups set (fillfactor = 85);  -- postgres only

-- ====================================================================================================
-- 2. New columns
-- The record that is stored in a table says what each column means.
-- ====================================================================================================

alter table accounts add column plan text collate "C";
alter table accounts add column on_trial boolean not null default false;
alter table accounts add column subscribed boolean not null default false;
alter table accounts add column chose_currency boolean not null default false;
alter table accounts add column written_off bigint not null default 0;
alter table accounts add column invoicing json;
alter table accounts add column invoice_due_at timestamptz;
alter table accounts add column plan_budgets bigint not null default 0;
alter table accounts add column requests_per_minute bigint;
alter table accounts add column tokens_per_minute bigint;
alter table accounts add column concurrent bigint;
alter table accounts add column rate_use json;
alter table accounts add column narrow_limits bigint not null default 0;
alter table accounts add column name text;
alter table accounts add column email text;
alter table accounts add column metadata json;
alter table accounts add column has_earned_credit boolean not null default false;
alter table accounts add column version bigint not null default 0;
alter table accounts add column booked_at timestamptz;
alter table accounts add column leased bigint not null default 0;
alter table accounts add column open_calls bigint not null default 0;
alter table accounts add column ceilings bigint not null default 0;
alter table accounts add column erasing json;

alter table grants add column plan text;
alter table grants add column paid bigint;
alter table grants add column origin bigint;
alter table grants add column charge_id text collate "C";

alter table holds add column tokens bigint;
alter table holds add column admits_until timestamptz;
alter table holds add column region text;
alter table holds add column ceiling bigint;
alter table holds add column is_open_ended boolean not null default false;
alter table holds add column trace_ids json;
alter table holds add column is_sent boolean not null default false;
alter table holds add column review_id text collate "C";

alter table charges add column markups json;
alter table charges add column refund_surplus bigint;
alter table charges add column added_payee text;
alter table charges add column region text;
alter table charges add column reported_cost bigint;
alter table charges add column other_models json;
alter table charges add column unpriced json;
alter table charges add column entry_number bigint;
alter table charges add column trace_ids json;
alter table charges add column requested_model text;
alter table charges add column hold json;

alter table budgets add column draft text;
alter table budgets add column currency text;
alter table budgets add column local_limit bigint;

alter table keys add column first_terms json;
alter table keys add column ending text;
alter table keys add column had_budget boolean not null default false;

alter table top_ups add column declines integer not null default 0;

alter table payments add column plan text;
alter table payments add column allocated bigint not null default 0;
alter table payments add column spent_ahead bigint not null default 0;
alter table payments add column released bigint not null default 0;
alter table payments add column invoice text;
alter table payments add column untaxed bigint not null default 0;

alter table payouts add column sent_at timestamptz;

alter table price_books add column actor text;
alter table price_books add column idempotency_key text;
alter table price_books add column digest bigint;
alter table price_books add column file json;
alter table price_books add column corrections bigint;

alter table variances add column is_undecided boolean not null default false;

-- ====================================================================================================
-- 3. New tables
-- ====================================================================================================

-- # Plans

create table plan_revisions (
    number     bigint primary key,
    id         text not null,
    plan_id    text collate "C" not null,
    plan       json not null,
    actor      text,
    created_at timestamptz not null
);
create index plan_revisions_of_plan on plan_revisions (plan_id, number);

create table subscriptions (
    account        text collate "C" primary key,
    plan           text collate "C" not null,
    version        bigint not null,
    price          bigint not null,
    credit         bigint not null,
    "interval"     text not null,
    per_seat       boolean not null,
    seats          bigint not null,
    state          text not null,
    anchor         timestamptz not null,
    period_start   timestamptz not null,
    period_end     timestamptz not null,
    month_start    timestamptz not null,
    month_end      timestamptz not null,
    rollover_room  bigint not null,
    surplus_credit bigint not null,
    is_disputed    boolean not null,
    grace_until    timestamptz,
    is_canceled    boolean not null,
    next_terms     json,
    renewed_on     json,
    paid_next      json,
    quote          json,
    rail           text,
    url            text,
    default_plan   text,
    had_trial      boolean not null,
    free_anchor    timestamptz,
    free_until     timestamptz,
    due_at         timestamptz,
    collection     json
);
create index subscriptions_to_plan on subscriptions (plan, account);
create index subscriptions_by_state on subscriptions (plan, state, account, "interval", price, seats);
create index subscriptions_on_rails on subscriptions (account) where collection is not null;

create table plan_months (
    account     text collate "C" not null,
    id          text collate "C" not null,
    plan        text not null,
    payment     bigint not null,
    starts_at   timestamptz not null,
    ends_at     timestamptz not null,
    price       bigint not null,
    credit      bigint not null,
    forgone     bigint not null,
    spent_ahead bigint not null,
    paid_ahead  bigint not null,
    has_begun   boolean not null,
    "grant"     bigint not null,
    rolled_over bigint not null,
    expired     bigint not null,
    waived      bigint not null,
    clawed_back bigint not null,
    taken       json not null,
    owed        bigint not null,
    primary key (account, id)
) without rowid;

-- An account's id as a customer at a rail, such as Stripe.
create table customers (
    account text collate "C" not null,
    rail    text not null,
    mode    text not null,
    id      text not null,
    primary key (account, rail, mode)
) without rowid;

-- A lock. Its holder is the one process that may deal with Stripe Billing for the account.
create table billing_turns (
    account text collate "C" primary key,
    holder  text not null,
    ends_at timestamptz not null
);

-- # Invoices

create table invoices (
    account        text collate "C" not null,
    month          text collate "C" not null,
    number         bigint,
    state          text not null,
    name           text,
    email          text,
    timezone       text not null,
    period_start   timestamptz not null,
    period_end     timestamptz not null,
    lines          json not null,
    total          bigint not null,
    carried        bigint not null,
    tax            bigint,
    tax_paid       bigint not null,
    due            bigint not null,
    settlements    json not null,
    issued_at      timestamptz not null,
    due_at         timestamptz not null,
    rail           text not null,
    reference      text,
    url            text,
    failure        text,
    rail_state     text not null,
    rail_paid      bigint not null,
    check_at       timestamptz,
    after_sequence bigint not null,
    last_sequence  bigint not null,
    debt           bigint not null,
    due_earlier    bigint not null,
    primary key (account, month)
);
create index invoices_by_number on invoices (number);
create index invoices_open on invoices (due_at) where state = 'open';
create index invoices_to_check on invoices (check_at) where check_at is not null;
create index invoices_by_reference on invoices (reference) where reference is not null;

-- No account owns this table, and no batch touches it.
create table invoice_numbers (
    number  bigint not null primary key,
    account text collate "C" not null,
    month   text collate "C" not null,
    unique (account, month)
);

-- Its one row has the configuration's settings, for the processes that were given none.
create table invoice_settings (
    id            bigint primary key,
    rail          text not null,
    due_days      bigint not null,
    pause_overdue boolean not null
);

-- # Rate limits and leases

create table rate_limits (
    account             text collate "C" not null,
    id                  text collate "C" not null,
    per                 text,
    "user"              text,
    key                 text,
    model               text,
    requests_per_minute bigint,
    tokens_per_minute   bigint,
    concurrent          bigint,
    scope               text collate "C" not null,
    stamp               bigint not null,
    primary key (account, id)
);
-- The condition keeps PostgreSQL from reading this index for a look-up by id while the table is small.
create index rate_limits_in_scope on rate_limits (account, scope) where scope is not null;  -- postgres only
create index rate_limits_in_scope on rate_limits (account, scope);  -- sqlite only

create table rate_counters (
    account text collate "C" not null,
    scope   text collate "C" not null,
    model   text collate "C" not null,
    recent  json not null,
    used_at timestamptz not null,
    primary key (account, scope, model)
) without rowid;

-- An account, or the whole service, whose gateways must return their leases.
create table recalls (
    account text collate "C" primary key,
    ends_at timestamptz not null
);
create index recalls_by_end on recalls (ends_at);

-- Markups and listings that have ended, against which a late settle's terms are checked.
create table former_terms (
    id       text collate "C" primary key,
    subject  text collate "C" not null,
    ended_at timestamptz not null,
    markups  json,
    plan     text collate "C",
    payee    json
);
create index former_terms_of_subject on former_terms (subject, ended_at);

-- # Creators

create table earned_credits (
    id           text collate "C" not null,
    account      text collate "C" not null,
    "grant"      bigint not null,
    amount       bigint not null,
    generation   bigint not null,
    cash_before  bigint not null,
    was_reversed boolean not null,
    clawed_back  bigint not null,
    taken        json not null,
    owed         bigint not null,
    primary key (account, "grant")
);
create index earned_credits_reversed on earned_credits (account) where was_reversed;

-- A note that an owner's earnings have changed, which the owner's own account has yet to book.
create table setbacks (
    account   text collate "C" not null,
    id        text collate "C" not null,
    is_booked boolean not null,
    primary key (account, id)
);
create index setbacks_unbooked on setbacks (account) where not is_booked;

-- # What providers store

create table stored_objects (
    account    text collate "C" not null,
    provider   text collate "C" not null,
    id         text collate "C" not null,
    tokens     bigint,
    kind       text,
    bytes      bigint,
    purpose    text,
    parent     text collate "C",
    created_at timestamptz,
    expires_at timestamptz,
    due_at     timestamptz,
    busy_until timestamptz,
    facts      json,
    primary key (provider, id, account)
) without rowid;

-- What a call leaves behind is in neither index.
create index stored_objects_of_account on stored_objects (account, provider, kind, created_at, id) where kind is not null;
create index stored_objects_due on stored_objects (due_at) where due_at is not null;

create table batch_jobs (
    account           text collate "C" not null,
    id                text collate "C" not null,
    provider          text collate "C" not null,
    provider_batch_id text collate "C",
    state             text not null,
    requests          bigint not null,
    held              bigint not null,
    hold_ids          json not null,
    results           bigint not null,
    billed            bigint not null,
    submitted_at      timestamptz not null,
    ended_at          timestamptz,
    failing_since     timestamptz,
    due_at            timestamptz,
    version_path      text not null,
    endpoint          text not null,
    likely_prompt     bigint not null,
    input_fingerprint bigint,
    all_results       bigint,
    is_deleted        boolean not null,
    primary key (account, id)
) without rowid;
create index batch_jobs_by_id on batch_jobs (id);
create index batch_jobs_at_providers on batch_jobs (provider_batch_id);
create index batch_jobs_open on batch_jobs (account, id) where state <> 'ended';

create table batch_inputs (
    account     text collate "C" not null,
    fingerprint text collate "C" not null,
    input       json,
    uploaded_at timestamptz not null,
    primary key (account, fingerprint)
) without rowid;

-- # Reconciling and restoring

create table differences (
    id             text collate "C" primary key,
    run_id         text collate "C" not null,
    provider       text not null,
    kind           text not null,
    state          text not null,
    about          text collate "C" not null,
    account        text collate "C",
    amount         bigint not null,
    cost           bigint not null,
    ours           json,
    theirs         json,
    note           text,
    can_book       boolean not null,
    is_unseen_call boolean not null,
    resolved_by    text,
    resolved_at    timestamptz,
    rank           bigint not null,
    proposal       json
);
create index differences_of_run on differences (run_id, rank, id);
create index sums_of_differences on differences (run_id, kind, state, can_book, is_unseen_call, account, amount, cost);
create index differences_about on differences (about);
create index open_differences on differences (run_id) where state = 'open';

create table agreements (
    charge_id text collate "C" primary key,
    as_of     timestamptz not null
) without rowid;

create table rail_marks (
    rail       text primary key,
    read_until timestamptz not null
);

-- `payments/restores/queries.py` explains this table and the next three.
create table restore_watch (
    only_row   integer primary key check (only_row = 1),
    mark       text,
    cluster    text,
    timeline   text,
    table_oid  text,
    seen_at    timestamptz not null,
    tally      bigint not null default 0,
    number     integer not null default 0,
    cause      text,
    since      timestamptz,
    noticed_at timestamptz,
    rails      text not null default '',
    is_told    boolean not null default false,
    is_over    boolean not null default true
);

create table catch_ups (
    rail    text primary key,
    restore integer not null,
    is_done boolean not null,
    outcome text not null
);

create table lost_records (
    id      text primary key,
    restore integer not null,
    rail    text not null
);

create table doubted_consents (account text collate "C" primary key);

-- # Sums, which can all be made again

-- The time since which each scope's calls are in the rollups.
create table coverage (
    scope text collate "C" primary key,
    since timestamptz not null,
    goal  timestamptz not null
) without rowid;

-- Calls and their changes wait here until a job moves them into the rollups.
create table unsummed (
    id                 text collate "C" primary key,
    occurred_at        timestamptz not null,
    second             bigint not null,
    month_start        bigint not null,
    account            text collate "C" not null,
    model              text,
    key_id             text,
    "user"             text,
    feature            text,
    byok               boolean not null,
    calls              bigint not null,
    input_tokens       bigint not null,
    output_tokens      bigint not null,
    cache_read_tokens  bigint not null,
    cache_write_tokens bigint not null,
    cost               bigint not null,
    amount             bigint not null
) without rowid;

-- `quarter` counts quarters of an hour since 1970. The totals are JSON, with integers of any size.
create table running_totals (
    quarter bigint primary key,
    until   timestamptz not null,
    totals  text not null
);

-- What an account's journal adds up to after every hundred entries. `latest` rises with `sequence`.
create table subtotals (
    account      text collate "C" not null,
    sequence     bigint not null check (sequence % 100 = 0),
    latest       timestamptz not null,
    went_back_to timestamptz,
    credit       json not null,
    first_rates  json not null,
    primary key (account, sequence)
) without rowid;
create index subtotals_by_time on subtotals (account, latest, sequence);
create index subtotals_out_of_order on subtotals (account, went_back_to) where went_back_to is not null;

-- The number of rows in the house's journals, so that no report has to count them.
create table row_counts (
    shard         bigint not null,
    house_entries bigint not null,
    accruals      bigint not null,
    home          text collate "C" not null default '',
    primary key (shard, home)
);

-- # The daily audit

-- Times are in seconds since 1970.
create table audit_checkpoint (
    only_row    integer primary key check (only_row = 1),
    holder      text,
    step        bigint not null,
    new_from    bigint not null,
    old_from    bigint not null,
    old_account text collate "C" not null
);

create table audited_sums (
    account text collate "C" not null,
    name    text collate "C" not null,
    number  bigint not null,
    amount  bigint not null,
    again   bigint not null,
    primary key (account, name, number)
) without rowid;

create table audited_quarters (
    start       bigint primary key,
    month_start bigint not null default 0,
    of_quarter  bigint not null default 0,
    of_day      bigint not null default 0,
    of_month    bigint not null default 0,
    of_ranking  bigint not null default 0,
    of_costs    bigint not null default 0,
    is_due      boolean not null default false
);

-- # The log and erasures

create table changes (
    id         text collate "C" not null,
    account    text collate "C" not null,
    operation  text not null,
    arguments  json not null,
    about      text,
    actor      text,
    created_at timestamptz not null,
    primary key (account, id)
) without rowid;
create index changes_by_age on changes (id, operation, actor);

create table erasures (
    account   text collate "C" not null,
    subject   text collate "C" not null,
    reason    text not null,
    actor     text,
    key       text not null,
    key_ids   json not null,
    begun_at  timestamptz not null,
    stage     text not null,
    cursor    json not null,
    worked_at timestamptz not null,
    ended_at  timestamptz,
    primary key (account, subject)
) without rowid;
create index erasures_under_way on erasures (worked_at) where ended_at is null;

-- # The ledger itself

-- Its one row says that no commit can book anything before `until` any more.
create table books_closed (until timestamptz primary key);

-- Its one row has the configured time zone, for the processes that were given none.
create table time_zone (
    only_row integer primary key check (only_row = 1),
    name     text not null
);

create table ledger_identity (
    only_row  integer primary key check (only_row = 1),
    id        text not null,
    stamp_key text not null
);

-- The latest time that the ledger has reached. `db/timekeeping.py` compares the clock with it.
create table clock (
    id             bigint primary key,
    at             timestamptz not null,
    trusted_since  timestamptz not null,
    boot           text,
    uptime         bigint,
    doubted_since  timestamptz,
    jumped_from    timestamptz,
    probation_ends timestamptz
);

-- After a write has failed for lack of room, a row is written here and deleted, to see whether there is room again.
create table trial_writes (content text not null);

-- ====================================================================================================
-- 4. Views
-- They hide what differs between the databases, so that audits and reports are written once.
-- ====================================================================================================

create view tally_totals as
    select series, period, '' as subject, account, 0 as shard, cast(sum(spent) as bigint) as spent,
        cast(sum(held) as bigint) as held, 0 as notified, 0 as refused_at, cast(sum(leased) as bigint) as leased
    from tallies group by series, period, account;

-- postgres only
create view invoice_lines as
    select account, month, line ->> 'kind' as kind, (line ->> 'amount')::bigint as amount
    from invoices, json_array_elements(lines) as line;
-- sqlite only
create view invoice_lines as
    select account, month, json_extract(value, '$.kind') as kind, json_extract(value, '$.amount') as amount
    from invoices, json_each(lines);

-- postgres only
create view invoice_settlements as
    select account, month, s ->> 'kind' as kind, (s ->> 'amount')::bigint as amount, (s ->> 'at')::timestamptz as at,
        (s ->> 'sequence')::bigint as sequence, s ->> 'payment_id' as payment_id
    from invoices, json_array_elements(settlements) as s;
-- sqlite only
create view invoice_settlements as
    select account, month, json_extract(value, '$.kind') as kind, json_extract(value, '$.amount') as amount,
        strftime('%s', substr(json_extract(value, '$.at'), 1, 19)) * 1000000 as at,
        json_extract(value, '$.sequence') as sequence, json_extract(value, '$.payment_id') as payment_id
    from invoices, json_each(settlements);

-- postgres only
create view standing_disputes as
    select p.account, p."grant", d ->> 'state' as state,
        substr(d ->> 'id', 1, 9) = 'reversal-' as is_reversal,
        d ->> 'local_amount' is not null as has_amount,
        coalesce((d ->> 'may_be_refund')::boolean, false) as may_be_refund,
        case when d ->> 'currency' = p.currency then (d ->> 'local_amount')::bigint
            else p.local_amount + p.local_fee end as part
    from payments as p, json_array_elements(p.disputes) as d where d ->> 'state' in ('open', 'lost');
-- sqlite only
create view standing_disputes as
    select p.account, p."grant", json_extract(value, '$.state') as state,
        substr(json_extract(value, '$.id'), 1, 9) = 'reversal-' as is_reversal,
        json_extract(value, '$.local_amount') is not null as has_amount,
        coalesce(json_extract(value, '$.may_be_refund'), false) as may_be_refund,
        case when json_extract(value, '$.currency') = p.currency then json_extract(value, '$.local_amount')
            else p.local_amount + p.local_fee end as part
    from payments as p, json_each(p.disputes) where json_extract(value, '$.state') in ('open', 'lost');

-- `elsewhere` and `disputed` are in minor units, with money that was reported twice counted once.
-- postgres only
create view payment_sums as
    select *,
        (select coalesce(sum((draw ->> 1)::bigint), 0) from json_array_elements(taken) as draw) as covered,
        (select greatest(
            coalesce(sum(part) filter (where not is_reversal), 0)
                - least(refunded, coalesce(sum(part) filter (where may_be_refund and not is_reversal), 0)),
            coalesce(case when count(*) filter (where state = 'lost' and not is_reversal) > 0
                then sum(part) filter (where is_reversal and has_amount)
                else sum(part) filter (where is_reversal) end, 0))
         from standing_disputes as d where d.account = p.account and d."grant" = p."grant") as disputed
    from payments as p, lateral (
        select coalesce(sum((r ->> 'amount')::bigint), 0) as asked_here,
            coalesce(sum((r ->> 'local_amount')::bigint), 0) as refunded,
            coalesce(sum((r ->> 'local_amount')::bigint) filter (where r -> 'amount' is null), 0) as elsewhere
        from json_array_elements(refunds) as r where r ->> 'state' not in ('rejected', 'failed')
    ) as refund_sums;
-- sqlite only
create view payment_sums as
    select *,
        (select max(
            coalesce(sum(part) filter (where not is_reversal), 0)
                - min(p.refunded, coalesce(sum(part) filter (where may_be_refund and not is_reversal), 0)),
            coalesce(case when count(*) filter (where state = 'lost' and not is_reversal) > 0
                then sum(part) filter (where is_reversal and has_amount)
                else sum(part) filter (where is_reversal) end, 0))
         from standing_disputes as d where d.account = p.account and d."grant" = p."grant") as disputed
    from (
        select *,
            (select coalesce(sum(json_extract(value, '$[1]')), 0) from json_each(taken)) as covered,
            (select coalesce(sum(json_extract(value, '$.amount')), 0) from json_each(refunds)
             where json_extract(value, '$.state') not in ('rejected', 'failed')) as asked_here,
            (select coalesce(sum(json_extract(value, '$.local_amount')), 0) from json_each(refunds)
             where json_extract(value, '$.state') not in ('rejected', 'failed')) as refunded,
            (select coalesce(sum(json_extract(value, '$.local_amount')), 0) from json_each(refunds)
             where json_extract(value, '$.state') not in ('rejected', 'failed')
                and json_extract(value, '$.amount') is null) as elsewhere
        from payments
    ) as p;

create view accruals_by_generation as
    select a.owner, a.kind, a.house, a.amount, coalesce(c.generation, 0) as generation
    from accruals as a left join earned_credits as c on c.account = a.account and c."grant" = a."grant";

-- `own` is the part of a clawback that the source's own credit paid.
-- postgres only
create view source_sums as
    select *,
        (select coalesce(sum((draw ->> 1)::bigint), 0) from json_array_elements(taken) as draw) as covered,
        (select coalesce(sum((draw ->> 1)::bigint), 0) from json_array_elements(taken) as draw
         where (draw ->> 0)::bigint = "grant") as own
    from (
        select id, account, "grant", amount, clawed_back, taken, owed, false as is_earned from payments where plan is null
        union all select id, account, "grant", amount, clawed_back, taken, owed, true from earned_credits
        union all select id, account, "grant", credit - rolled_over - expired, clawed_back, taken, owed, false
            from plan_months where "grant" > 0
    ) as sources;
-- sqlite only
create view source_sums as
    select *,
        (select coalesce(sum(json_extract(value, '$[1]')), 0) from json_each(taken)) as covered,
        (select coalesce(sum(json_extract(value, '$[1]')), 0) from json_each(taken)
         where json_extract(value, '$[0]') = "grant") as own
    from (
        select id, account, "grant", amount, clawed_back, taken, owed, false as is_earned from payments where plan is null
        union all select id, account, "grant", amount, clawed_back, taken, owed, true from earned_credits
        union all select id, account, "grant", credit - rolled_over - expired, clawed_back, taken, owed, false
            from plan_months where "grant" > 0
    ) as sources;

-- postgres only
create view call_figures as
    select id, occurred_at, date_part('epoch', date_trunc('second', occurred_at))::bigint as second,
        date_part('epoch', date_trunc('month', occurred_at at time zone 'UTC'))::bigint as month_start,
        to_char(occurred_at at time zone 'UTC', 'YYYY-MM') as month,
        account, model, key_id, "user", feature, run, app, byok, 1::bigint as calls,
        coalesce(usage ->> 0, usage ->> 'input_tokens', '0')::bigint as input_tokens,
        coalesce(usage ->> 1, usage ->> 'output_tokens', '0')::bigint as output_tokens,
        coalesce(usage ->> 2, usage ->> 'cache_read_tokens', '0')::bigint as cache_read_tokens,
        coalesce(usage ->> 3, usage ->> 'cache_write_tokens', '0')::bigint as cache_write_tokens,
        cost, amount - refunded as amount
    from charges;
-- sqlite only
create view call_figures as
    select id, occurred_at, second, cast(strftime('%s', second, 'unixepoch', 'start of month') as integer) as month_start,
        strftime('%Y-%m', second, 'unixepoch') as month,
        account, model, key_id, "user", feature, run, app, byok, 1 as calls,
        coalesce(json_extract(usage, '$[0]'), json_extract(usage, '$.input_tokens'), 0) as input_tokens,
        coalesce(json_extract(usage, '$[1]'), json_extract(usage, '$.output_tokens'), 0) as output_tokens,
        coalesce(json_extract(usage, '$[2]'), json_extract(usage, '$.cache_read_tokens'), 0) as cache_read_tokens,
        coalesce(json_extract(usage, '$[3]'), json_extract(usage, '$.cache_write_tokens'), 0) as cache_write_tokens,
        cost, amount - refunded as amount
    from (select *, occurred_at / 1000000 - (occurred_at % 1000000 < 0) as second from charges);

-- `db/packing.py` has the forms of a line.
-- postgres only
create view charge_sums as
    select id, account, amount, cost, refunded, absorbed, reconciled_at, billed.*, drawn.*
    from charges,
        lateral (select sum(coalesce(line ->> 4, line ->> 3)::bigint) as lines_cost,
                     sum(coalesce(line ->> 5, line ->> 3)::bigint) as lines_amount
                 from json_array_elements(lines) as line) as billed,
        lateral (select coalesce(sum((draw ->> 1)::bigint), 0) as drawn
                 from json_array_elements(draws) as draw) as drawn;
-- sqlite only
create view charge_sums as
    select id, account, amount, cost, refunded, absorbed, reconciled_at,
        (select sum(coalesce(json_extract(value, '$[4]'), json_extract(value, '$[3]'))) from json_each(lines)) as lines_cost,
        (select sum(coalesce(json_extract(value, '$[5]'), json_extract(value, '$[3]'))) from json_each(lines)) as lines_amount,
        (select coalesce(sum(json_extract(value, '$[1]')), 0) from json_each(draws)) as drawn
    from charges;

-- ====================================================================================================
-- 5. Format 1's rows
-- A new ledger has none, so nothing happens here.
-- ====================================================================================================

-- # Accounts

-- A plan's unit of credit never replaces a currency that someone chose.
update accounts set chose_currency = true where display is not null;

-- Whoever had a credit limit in format 1 is billed in some other way already.
update accounts set invoicing = '{"enabled":false}' where credit_limit is null or credit_limit > 0;

-- # Corrections

-- Format 1 forgot the refunds that a correction left above a charge's amount. The journal has them.
update charges set refund_surplus = nullif(
    (select sum(amount) from entries where charge_id = charges.id and kind <> 'charge' and kind = 'refund') - refunded, 0
) where id in (select charge_id from entries where kind <> 'charge' and kind = 'refund');

-- A hold has its call's markups. Where there is no hold, the account's present markups are the best that is known.
update charges set markups = (select markups from accounts where id = charges.account)
where account in (select id from accounts where markups is not null) and not byok
    and not exists (select 1 from holds where id = 'hold_' || substr(charges.id, 5));

update charges set markups = (select markups from holds where id = 'hold_' || substr(charges.id, 5))
where id in (select 'chg_' || substr(id, 6) from holds where markups is not null and not byok);

-- Format 1 left an item open after the refund that it asked for.
update reviews set resolution = 'mended', (resolved_by, resolved_at) = (
    select actor, booked_at from entries
    where charge_id = reviews.charge_id and kind <> 'charge' and kind = 'refund' and booked_at >= reviews.created_at
    order by sequence limit 1
) where resolution is null and kind in ('release_after_charge', 'never_settled') and exists (
    select 1 from entries
    where charge_id = reviews.charge_id and kind <> 'charge' and kind = 'refund' and booked_at >= reviews.created_at
);

-- Format 1 also left an item open after its call had been billed. A charge that a release took back has the digest 0.
update reviews set resolution = 'mended', resolved_by = 'tillbook', resolved_at = (
    select case when booked_at > reviews.created_at then booked_at else reviews.created_at end
    from charges where id = reviews.charge_id
) where resolution is null and kind in ('settle_after_release', 'unconfirmed_call')
    and exists (select 1 from charges where id = reviews.charge_id and digest <> 0);

-- # Leases

-- Format 1 told a lease from other holds only by its description and its lifetime.
-- postgres only
update holds set admits_until = placed_at + interval '10 seconds' where description = 'lease' and ttl = 910;
-- sqlite only
update holds set admits_until = placed_at + 10000000 where description = 'lease' and ttl = 910;

update accounts set leased = (
    select sum(amount) from holds where account = accounts.id and state = 'open' and admits_until is not null
) where id in (select account from holds where state = 'open' and admits_until is not null);

-- Rate limits count the open holds that are not leases.
update accounts set open_calls = (
    select count(*) from holds where account = accounts.id and state = 'open' and admits_until is null
) where id in (select account from holds where state = 'open');

-- An open lease counts in the last window that began before it.
insert into tallies (series, period, subject, account, shard, spent, held, notified, refused_at, leased)
select series, period, subject, account, 0, 0, 0, 0, 0, sum(amount) from (
    select series, subject, account, amount, (
        select max(period) from tallies as t where t.series = c.series
            and period <= extract(epoch from c.placed_at)  -- postgres only
            and period <= c.placed_at / 1000000  -- sqlite only
    ) as period
    from (
        select b.series, b.account, h.amount, h.placed_at,
            case b.per when 'user' then h."user" when 'key' then h.key_id when 'run' then h.run else '' end as subject
        from holds as h join budgets as b on b.account in ('', h.account)
        where h.state = 'open' and h.admits_until is not null and h.placed_at >= b.counts_from and b.run is null
            and (b."user" is null or b."user" = h."user") and (b.key is null or b.key = h.key_id)
            and (b.feature is null or b.feature = h.feature) and (b.model is null or b.model = h.model)
    ) as c
) as counted
where subject is not null and period is not null
group by series, period, subject, account
on conflict (series, period, subject, account, shard) do update set leased = excluded.leased;

-- # Clawbacks and earned credit

-- Each payout that a creator took as credit gets a row, with the cash that they had been paid before it.
insert into earned_credits
select id, account, sequence, amount, row_number() over (order by booked_at, account, sequence),
    (select coalesce(sum(amount), 0) from payouts as p
     where p.account = e.account and method <> 'credit' and state <> 'canceled' and created_at <= e.booked_at),
    false, 0, '[]', 0
from entries as e where house = 'earnings';

update accounts set has_earned_credit = true where id in (select account from earned_credits);

-- Format 1 charged owners even for what the customer's other credit had repaid. These ids sort after all
-- others, since a reader of recent rows would miss an id that is older than its row.
insert into accruals (id, account, owner, kind, amount, house, about, "grant", matures_at, booked_at)
select 'acr_r' || substr(id, 5), account, owner, 'chargeback', excess, 'revenue', payment, "grant",
    'epoch', now()  -- postgres only
    0, strftime('%s', 'now') * 1000000  -- sqlite only
from (
    select a.id, a.account, a.owner, a."grant", s.id as payment,
        -a.charged_back - div(a.earned * s.owed, s.amount - s.own) as excess  -- postgres only
        -a.charged_back - cast(a.earned * 1.0 * s.owed / (s.amount - s.own) as integer) as excess  -- sqlite only
    from source_sums as s join (
        select account, "grant", owner, max(id) as id, sum(amount) filter (where kind = 'charge') as earned,
            sum(amount) filter (where kind = 'chargeback') as charged_back
        from accruals where (account, "grant") in (select account, "grant" from payments where clawed_back > 0)
        group by account, "grant", owner
    ) as a on a.account = s.account and a."grant" = s."grant"
    where s.covered > s.own
) as charged where excess > 0;

-- Format 1 also left earned credit alone when its earnings were reversed, so that it could still be turned into cash.
insert into setbacks select distinct account, 'upgrade', false from earned_credits;

-- # Payouts and payments

-- Format 1 did not mark its attempts, so any payout that is under way may have been tried until its errand was due.
update payouts set sent_at = coalesce((select due_at from outbox where outbox.id = 'msg_' || payouts.id), created_at)
where state = 'pending' and reference is null;

-- Format 1 said only in an item's message that its payment was made in test mode.
update reviews set proposal = (proposal::jsonb || '{"live": false}')::json  -- postgres only
update reviews set proposal = json_set(proposal, '$.live', json('false'))  -- sqlite only
where kind = 'unmatched_payment' and proposal is not null and message like '% in test mode came by %';

-- # Refills

-- Format 1 left fees out of the month's count.
-- postgres only
update accounts set auto_refill = jsonb_set(auto_refill::jsonb, '{fees}', to_jsonb((
    select coalesce(sum(fee), 0)::bigint from top_ups
    where account = accounts.id and kind = 'refill' and state <> 'failed'
        and to_char(top_ups.created_at at time zone 'UTC', 'YYYY-MM') = accounts.auto_refill ->> 'month'
)))::json where (auto_refill ->> 'spent')::bigint > 0;
-- sqlite only
update accounts set auto_refill = json_set(auto_refill, '$.fees', (
    select coalesce(sum(fee), 0) from top_ups
    where account = accounts.id and kind = 'refill' and state <> 'failed'
        and strftime('%Y-%m', top_ups.created_at / 1000000, 'unixepoch') = json_extract(accounts.auto_refill, '$.month')
)) where json_extract(auto_refill, '$.spent') > 0;

-- A cap in another currency needs what this month's refills charged in each.
-- postgres only
update accounts set auto_refill = jsonb_set(auto_refill::jsonb, '{charged}', coalesce((
    select jsonb_object_agg(currency, jsonb_build_object('amount', amount, 'local_amount', local_amount)) from (
        select currency, sum(amount + fee) as amount, sum(local_amount + local_fee) as local_amount from top_ups
        where account = accounts.id and kind = 'refill' and state <> 'failed'
            and to_char(top_ups.created_at at time zone 'UTC', 'YYYY-MM') = accounts.auto_refill ->> 'month'
        group by currency
    ) as sums
), '{}'))::json where (auto_refill ->> 'spent')::bigint > 0;
-- sqlite only
update accounts set auto_refill = json_set(auto_refill, '$.charged', json((
    select json_group_object(currency, json_object('amount', amount, 'local_amount', local_amount)) from (
        select currency, sum(amount + fee) as amount, sum(local_amount + local_fee) as local_amount from top_ups
        where account = accounts.id and kind = 'refill' and state <> 'failed'
            and strftime('%Y-%m', top_ups.created_at / 1000000, 'unixepoch') = json_extract(accounts.auto_refill, '$.month')
        group by currency
    )
))) where json_extract(auto_refill, '$.spent') > 0;

-- Format 1 kept what a customer typed in their currency as dollars, to the nearest cent, and not the rate. The lowest
-- rate that the account has seen since it first saved a card gives no more than they typed. The amount loses a whole
-- cent, so that as many refills fit the cap as they meant.
-- postgres only
update accounts set auto_refill = (
    select (auto_refill::jsonb || jsonb_build_object(
        'currency', currency,
        'local_threshold', div((auto_refill ->> 'threshold')::numeric * rate, scale),
        'local_amount', greatest(1, div(((auto_refill ->> 'amount')::numeric - 10000) * rate, scale)),
        'local_monthly_cap', greatest(1, div(((auto_refill ->> 'monthly_cap')::numeric - 5000) * rate, scale))
    ))::json from (
        select currency, case when currency in ('ISK', 'JPY', 'KRW') then 1e16 else 1e14 end as scale,
            least(rate, (
                select min(e.rate) from entries as e
                where e.account = accounts.id and e.currency = rates.currency and e.booked_at >= coalesce((
                    select min(created_at) from top_ups where account = accounts.id and kind = 'card'
                ), e.booked_at)
            )) as rate
        from rates where currency = accounts.display ->> 'currency'
    ) as lowest
)
where (auto_refill ->> 'monthly_cap')::bigint <> coalesce((auto_refill ->> 'operators_cap')::bigint, 0)
    and display ->> 'credit_value' is null
    and display ->> 'currency' in (select currency from rates);
-- sqlite only
update accounts set auto_refill = (
    select json_set(
        auto_refill, '$.currency', currency,
        '$.local_threshold', cast(json_extract(auto_refill, '$.threshold') * rate / scale as integer),
        '$.local_amount', max(1, cast((json_extract(auto_refill, '$.amount') - 10000) * rate / scale as integer)),
        '$.local_monthly_cap', max(1, cast((json_extract(auto_refill, '$.monthly_cap') - 5000) * rate / scale as integer))
    ) from (
        select currency, case when currency in ('ISK', 'JPY', 'KRW') then 1e16 else 1e14 end as scale,
            1.0 * min(rate, coalesce((
                select min(e.rate) from entries as e
                where e.account = accounts.id and e.currency = rates.currency and e.booked_at >= coalesce((
                    select min(created_at) from top_ups where account = accounts.id and kind = 'card'
                ), e.booked_at)
            ), rate)) as rate
        from rates where currency = json_extract(accounts.display, '$.currency')
    )
)
where json_extract(auto_refill, '$.monthly_cap') <> coalesce(json_extract(auto_refill, '$.operators_cap'), 0)
    and json_extract(display, '$.credit_value') is null
    and json_extract(display, '$.currency') in (select currency from rates);

-- # The ledger's identity

-- The part before the dot is the same whenever this ledger is upgraded, also from a backup.
-- postgres only
insert into ledger_identity
select 1, replace(gen_random_uuid()::text, '-', ''),
    (extract(epoch from created_at) * 1000000)::bigint || '.' || gen_random_uuid() || gen_random_uuid()
from price_books order by number limit 1;
-- sqlite only
insert into ledger_identity
select 1, lower(hex(randomblob(16))), created_at || '.' || lower(hex(randomblob(32)))
from price_books order by number limit 1;

-- # The clock, restores and counts

-- The latest booking is the first mark, unless a wrong clock has put it in the future.
insert into clock (id, at, trusted_since)
select 1, e.booked_at, e.booked_at from accounts as a join entries as e on e.account = a.id and e.sequence = a.sequence
where e.booked_at <= now()  -- postgres only
where e.booked_at <= strftime('%s', 'now') * 1000000  -- sqlite only
order by e.booked_at desc limit 1;

-- A backup of format 1 has no mark, so an upgrade may be a restore.
insert into restore_watch (only_row, mark, seen_at)
select 1, 'upgrade', coalesce((select booked_at from charges order by id desc limit 1), created_at)
from price_books order by number limit 1;

-- This must follow all that adds to the house's journals.
insert into row_counts (shard, house_entries, accruals)
select 0, (select count(*) from house_entries), (select count(*) from accruals)
where exists (select 1 from house_entries) or exists (select 1 from accruals);

-- ====================================================================================================
-- 6. Indexes of format 1's tables
-- They come last, since building an index is faster than keeping it through the updates above.
-- ====================================================================================================

-- # The entries of a charge

-- The entry that is booked with a new charge has the charge's id behind its prefix, and the charge has its number.
-- Only the other entries need an index.
drop index entries_correcting;

-- SQLite works out that entry's `charge_id`, and stores only the others. `ENTRIES` has the same expression.
alter table entries rename column charge_id to stored_charge_id;  -- sqlite only

-- sqlite only
alter table entries add column charge_id text
    as (coalesce(stored_charge_id, case when kind = 'charge' then 'chg_' || substr(id, 5) end));
create index entries_of_charge on entries (charge_id) where substr(id, 5) <> substr(charge_id, 5);

create view charge_entries as
    select c.id as charge, e.* from charges as c
        cross join lateral (select * from entries where account = c.account and sequence = c.entry_number offset 0) as e  -- postgres only
        cross join entries as e on e.account = c.account and e.sequence = c.entry_number  -- sqlite only
    union all select charge_id, * from entries where substr(id, 5) <> substr(charge_id, 5);

-- # Accounts and credit

create index accounts_on_plan on accounts (plan, id) where plan is not null;
create index accounts_to_invoice on accounts (invoice_due_at) where invoice_due_at is not null;

-- A batch reads only the grants that are due, and the first ones in draw order.
drop index grants_live;
create index grants_live on grants (account, draw_order, (expires_at is null), expires_at, number) where live;
create index grants_expiring on grants (account, expires_at) where live and expires_at is not null;
create index grants_waiting on grants (account, awaited) where awaited > 0;

-- # Holds

-- A batch reads only the open holds that are due, those of one user or key, or those that take no slot.
-- The widest index comes first, because PostgreSQL takes the newest one while the table is empty.
drop index holds_open;
create index holds_open on holds (account, expires_at) where state = 'open';
create index holds_slotless on holds (account) where state = 'open' and (settling is not null or ttl > 93600);
create index holds_open_with_user on holds (account, "user") where state = 'open' and "user" is not null;
create index holds_open_with_key on holds (account, key_id) where state = 'open' and key_id is not null;
create index holds_leases on holds (admits_until) where state = 'open' and admits_until is not null;
create index holds_with_ceilings on holds (account) where state = 'open' and ceiling is not null;
create index holds_failed on holds (placed_at) where state in ('released', 'expired') and admits_until is null;
create index holds_in_incidents on holds (review_id, id) where review_id is not null;

-- # Charges

-- The month end finds a call's booking by the time in its id, unless the call was settled this late.
create index charges_settled_late on charges (booked_at)
    where held is not null and booked_at - occurred_at > interval '2 minutes';  -- postgres only
    where held is not null and booked_at - occurred_at > 120000000;  -- sqlite only

-- Review items and reconciliation look for these rare calls.
create index charges_unpriced on charges (cast(unpriced as text)) where unpriced is not null;
create index charges_other_models on charges (id) where other_models is not null;
create index charges_without_usage on charges (occurred_at) where coalesce(cast(usage as text), '{}') = '{}';
create index charges_hour_long_writes on charges (id)
    where cast(usage as text) || coalesce(cast(other_models as text), '') like '%cache_write_1h_tokens%';

-- What follows the time lets a search for a rare model or key pass over most other calls in the index alone.
-- PostgreSQL knows which are rare, and then reads `charges_by_time` also for one account. For SQLite, see
-- `core/calls/queries/models.py`.
create index charges_of_account on charges (account, occurred_at);  -- postgres only
create index charges_by_time on charges (occurred_at, model, key_id);  -- postgres only
create index charges_of_account on charges (account, occurred_at, length(model), key_id);  -- sqlite only
create index charges_by_time on charges (occurred_at, length(model), key_id);  -- sqlite only
create index charges_of_user on charges ("user", occurred_at, account) where "user" is not null;
create index charges_of_feature on charges (feature, occurred_at, account) where feature is not null;
create index charges_marked on charges (occurred_at) where estimated or refunded > 0;

-- `core/calls/records/response_ids.py` has the same expressions. PostgreSQL keeps no statistics of a partial index.
create index charges_reported on charges ((
    case when length(provider_request_id) > 24 and substr(provider_request_id, 1, 4) in ('chat', 'resp', 'msg_', 'gen-')
    then substr(provider_request_id, length(provider_request_id) - 6) else provider_request_id end
), (digest % 32768));  -- postgres only
), (digest % 32768)) where provider_request_id is not null;  -- sqlite only

-- A call has up to three trace ids, and nearly always one or none.
create index charges_traced_0 on charges ((trace_ids ->> 0)) where trace_ids ->> 0 is not null;
create index charges_traced_1 on charges ((trace_ids ->> 1)) where trace_ids ->> 1 is not null;
create index charges_traced_2 on charges ((trace_ids ->> 2)) where trace_ids ->> 2 is not null;

-- # Journals

create index entries_by_time on entries (booked_at);
create index entries_of_kind on entries (kind, booked_at) where kind <> 'charge';

-- Only a call that earns a creator something, or on which the house takes a loss, enters these.
create index accruals_of_charge on accruals (about) where kind = 'charge';
create index losses_of_charge on house_entries (about) where source = 'losses';

-- These have the other rows of the house's journals.
create index accruals_of_no_charge on accruals (id) where kind <> 'charge';
create index corrections_of_cost on house_entries (occurred_at) where source like 'provider_cost:%';
create index transfers_of_no_call on house_entries (id)
    where not (target in ('revenue', 'providers') and (source = 'losses' or source like 'provider_cost:%'));

-- # Budgets

create index budgets_named on budgets (id, account);

-- Where a scope has many budgets, a batch reads only those for its calls' features and models.
drop index budgets_in_scope;  -- postgres only
-- postgres only
create index budgets_in_scope on budgets (account, scope, coalesce(feature, ''), coalesce(model, ''))
    where scope is not null;
create index budgets_in_scope on budgets (account, scope, coalesce(feature, ''), coalesce(model, ''));  -- sqlite only
create index budgets_in_a_currency on budgets (currency, local_limit) where currency is not null;

create index tallies_refusing on tallies (period) where refused_at > 0;

-- # Payments and payouts

create index top_ups_by_reference on top_ups (reference) where reference is not null;

create index payments_for_plans on payments (account) where plan is not null;
create index payments_reversed on payments (account) where clawed_back > 0;
create index payments_contested on payments (id) where cast(refunds as text) || cast(disputes as text) <> '[][]';
create index payments_of_rail on payments (rail, created_at, id);

create index payouts_by_reference on payouts (reference) where reference is not null;
drop index payouts_of_account;
create index payouts_of_account on payouts (account, created_at, id);
create index payouts_by_age on payouts (created_at, id);

drop index listings_of_models;
create index listings_of_models on listings (id) where kind = 'model';

-- # Review items and the outbox

create index reviews_about on reviews (account, coalesce(charge_id, about));
create index reviews_by_age on reviews (created_at, id);
create index reviews_of_marks on reviews (about) where kind = 'unpriced_usage';
create index reviews_of_doubtful_terms on reviews (charge_id) where kind = 'doubtful_terms';
create index reviews_of_incidents on reviews (length(about), about) where kind = 'expired_calls';

create index outbox_done on outbox (due_at) where state = 'done';
create index outbox_dead on outbox (destination) where state = 'dead';

-- # Others

create index sign_ins_by_expiry on sign_ins (expires_at);

create index price_books_by_key on price_books (idempotency_key) where idempotency_key is not null;
