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

-- A backup of format 1 has no mark, so an upgrade may be a restore.
insert into restore_watch (only_row, mark, seen_at)
select 1, 'upgrade', coalesce((select booked_at from charges order by id desc limit 1), created_at)
from price_books order by number limit 1;

drop index payouts_of_account;
create index payouts_of_account on payouts (account, created_at, id);
create index payouts_by_age on payouts (created_at, id);
