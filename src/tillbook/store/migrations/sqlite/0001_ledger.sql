-- Amounts are micro-dollars, times are microseconds since 1970 in UTC, and nested values are JSON.

create table price_books (
    number     integer primary key,
    created_at integer not null,
    source     text not null,
    settings   text not null,
    providers  text not null
);

create table accounts (
    id           text primary key,
    credit_limit integer,
    paused       integer not null,
    allowance    text,
    created_at   integer not null,
    balance      integer not null,
    held         integer not null,
    sequence     integer not null,
    debt         integer not null,
    borrowed     integer not null,
    repaid       integer not null,
    due_at       integer,
    waiting      integer not null
) without rowid;
create index accounts_due on accounts (due_at) where due_at is not null;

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

create table holds (
    id                text primary key,
    account           text not null,
    amount            integer not null,
    state             text not null,
    model             text,
    alternatives      text,
    service_tier      text,
    max_output_tokens integer,
    price_book        integer not null,
    markup_bps        integer not null,
    usage_so_far      text,
    amount_so_far     integer,
    ttl               integer not null,
    idempotency_key   text,
    placed_at         integer not null,
    expires_at        integer not null,
    closed_at         integer,
    "user"            text,
    feature           text,
    run               text,
    request_id        text,
    description       text,
    metadata          text
) without rowid;
create index holds_open on holds (account) where state = 'open';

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
    provider_request_id text,
    occurred_at         integer not null,
    booked_at           integer not null,
    entry_id            text,
    draws               text not null,
    digest              integer not null,
    "user"              text,
    feature             text,
    run                 text,
    request_id          text,
    description         text,
    metadata            text
);
create index charges_of_account on charges (account, id);
create index charges_reported on charges (provider_request_id, digest) where provider_request_id is not null;
create index charges_of_request on charges (request_id) where request_id is not null;

create table entries (
    id              text not null,
    account         text not null,
    sequence        integer not null,
    kind            text not null,
    amount          integer not null,
    balance_after   integer not null,
    house           text not null,
    moves           text not null,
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

create table house_entries (
    id          text primary key,
    account     text not null,
    charge_id   text not null,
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
    charge_id   text not null,
    unbooked    text,
    created_at  integer not null,
    resolution  text,
    resolved_by text,
    resolved_at integer
);
create index reviews_open on reviews (id) where resolution is null;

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
create trigger price_books_no_update before update on price_books
    begin select raise(abort, 'price_books is append-only'); end;
create trigger price_books_no_delete before delete on price_books
    begin select raise(abort, 'price_books is append-only'); end;

-- These views hide what differs between the databases, so that the audit is written once.

create view append_only_tables as
    select tbl_name as name from sqlite_master
    where type = 'trigger' and name in (tbl_name || '_no_update', tbl_name || '_no_delete')
    group by tbl_name having count(*) = 2;

create view entry_moves as
    select account, sequence,
        json_extract(move.value, '$[0]') as grant_number, json_extract(move.value, '$[1]') as amount
    from entries, json_each(moves) as move;

create view charge_sums as
    select id, account, amount, cost, refunded, absorbed,
        (select sum(json_extract(value, '$[4]')) from json_each(lines)) as lines_cost,
        (select sum(json_extract(value, '$[5]')) from json_each(lines)) as lines_amount,
        (select coalesce(sum(json_extract(value, '$[1]')), 0) from json_each(draws)) as drawn
    from charges;
