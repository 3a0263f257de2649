create table ledger_identity (
    only_row  integer primary key check (only_row = 1),
    id        text not null,
    stamp_key text not null
);

-- The part before the dot is the same whenever this ledger is upgraded, also from a backup.
insert into ledger_identity
select 1, replace(gen_random_uuid()::text, '-', ''),
    (extract(epoch from created_at) * 1000000)::bigint || '.' || gen_random_uuid() || gen_random_uuid()
from price_books order by number limit 1;
