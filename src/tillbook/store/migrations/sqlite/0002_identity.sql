create table ledger_identity (
    only_row  integer primary key check (only_row = 1),
    id        text not null,
    stamp_key text not null
);
