create table ledger_identity (
    only_row  integer primary key check (only_row = 1),
    id        text not null,
    stamp_key text not null
);

-- The part before the dot is the same whenever this ledger is upgraded, also from a backup.
insert into ledger_identity
select 1, lower(hex(randomblob(16))), created_at || '.' || lower(hex(randomblob(32)))
from price_books order by number limit 1;
