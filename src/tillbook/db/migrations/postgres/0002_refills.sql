alter table budgets add column currency text, add column local_limit bigint;
create index budgets_in_a_currency on budgets (currency, local_limit) where currency is not null;

-- Format 1 left fees out of the month's count.
update accounts set auto_refill = jsonb_set(auto_refill::jsonb, '{fees}', to_jsonb((
    select coalesce(sum(fee), 0)::bigint from top_ups
    where account = accounts.id and kind = 'refill' and state <> 'failed'
        and to_char(top_ups.created_at at time zone 'UTC', 'YYYY-MM') = accounts.auto_refill ->> 'month'
)))::json where (auto_refill ->> 'spent')::bigint > 0;

update accounts set auto_refill = jsonb_set(auto_refill::jsonb, '{charged}', coalesce((
    select jsonb_object_agg(currency, jsonb_build_object('amount', amount, 'local_amount', local_amount)) from (
        select currency, sum(amount + fee) as amount, sum(local_amount + local_fee) as local_amount from top_ups
        where account = accounts.id and kind = 'refill' and state <> 'failed'
            and to_char(top_ups.created_at at time zone 'UTC', 'YYYY-MM') = accounts.auto_refill ->> 'month'
        group by currency
    ) as sums
), '{}'))::json where (auto_refill ->> 'spent')::bigint > 0;

-- Format 1 kept what a customer typed in their currency as dollars, to the nearest cent, and not the rate. The lowest
-- rate that the account has seen since it first saved a card gives no more than they typed. The amount loses a whole
-- cent, so that as many refills fit the cap as they meant.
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
