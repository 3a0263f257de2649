alter table budgets add column currency text, add column local_limit bigint;
create index budgets_in_a_currency on budgets (currency, local_limit) where currency is not null;

-- Format 1 left fees out of the month's count.
update accounts set auto_refill = jsonb_set(auto_refill::jsonb, '{fees}', to_jsonb((
    select coalesce(sum(fee), 0)::bigint from top_ups
    where account = accounts.id and kind = 'refill' and state <> 'failed'
        and to_char(top_ups.created_at at time zone 'UTC', 'YYYY-MM') = accounts.auto_refill ->> 'month'
)))::json where (auto_refill ->> 'spent')::bigint > 0;
