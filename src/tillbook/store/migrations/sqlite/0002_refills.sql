alter table budgets add column currency text;
alter table budgets add column local_limit integer;
create index budgets_in_a_currency on budgets (currency, local_limit) where currency is not null;

-- Format 1 left fees out of the month's count.
update accounts set auto_refill = json_set(auto_refill, '$.fees', (
    select coalesce(sum(fee), 0) from top_ups
    where account = accounts.id and kind = 'refill' and state <> 'failed'
        and strftime('%Y-%m', top_ups.created_at / 1000000, 'unixepoch') = json_extract(accounts.auto_refill, '$.month')
)) where json_extract(auto_refill, '$.spent') > 0;
