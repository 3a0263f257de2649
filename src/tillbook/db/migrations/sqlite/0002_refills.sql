alter table budgets add column currency text;
alter table budgets add column local_limit integer;
create index budgets_in_a_currency on budgets (currency, local_limit) where currency is not null;

-- Format 1 left fees out of the month's count.
update accounts set auto_refill = json_set(auto_refill, '$.fees', (
    select coalesce(sum(fee), 0) from top_ups
    where account = accounts.id and kind = 'refill' and state <> 'failed'
        and strftime('%Y-%m', top_ups.created_at / 1000000, 'unixepoch') = json_extract(accounts.auto_refill, '$.month')
)) where json_extract(auto_refill, '$.spent') > 0;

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
