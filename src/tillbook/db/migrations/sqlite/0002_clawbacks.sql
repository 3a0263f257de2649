drop view payment_sums;

create view standing_disputes as
    select p.account, p."grant", json_extract(value, '$.state') as state,
        substr(json_extract(value, '$.id'), 1, 9) = 'reversal-' as is_reversal,
        json_extract(value, '$.local_amount') is not null as has_amount,
        coalesce(json_extract(value, '$.may_be_refund'), false) as may_be_refund,
        case when json_extract(value, '$.currency') = p.currency then json_extract(value, '$.local_amount')
            else p.local_amount + p.local_fee end as part
    from payments as p, json_each(p.disputes) where json_extract(value, '$.state') in ('open', 'lost');

-- `elsewhere` and `disputed` are in minor units, with money that was reported twice counted once.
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

create index payments_reversed on payments (account) where clawed_back > 0;

alter table accounts add column has_earned_credit integer not null default 0;

create table earned_credits (
    id           text not null,
    account      text not null,
    "grant"      integer not null,
    amount       integer not null,
    generation   integer not null,
    cash_before  integer not null,
    was_reversed integer not null,
    clawed_back  integer not null,
    taken        text not null,
    owed         integer not null,
    primary key (account, "grant")
);
create index earned_credits_reversed on earned_credits (account) where was_reversed;

create table setbacks (
    account   text not null,
    id        text not null,
    is_booked integer not null,
    primary key (account, id)
);
create index setbacks_unbooked on setbacks (account) where not is_booked;

create view accruals_by_generation as
    select a.owner, a.kind, a.house, a.amount, coalesce(c.generation, 0) as generation
    from accruals as a left join earned_credits as c on c.account = a.account and c."grant" = a."grant";

-- `own` is the part of a clawback that the source's own credit paid.
create view source_sums as
    select *,
        (select coalesce(sum(json_extract(value, '$[1]')), 0) from json_each(taken)) as covered,
        (select coalesce(sum(json_extract(value, '$[1]')), 0) from json_each(taken)
         where json_extract(value, '$[0]') = "grant") as own
    from (
        select id, account, "grant", amount, clawed_back, taken, owed, false as is_earned from payments
        union all select id, account, "grant", amount, clawed_back, taken, owed, true from earned_credits
    ) as sources;

insert into earned_credits
select id, account, sequence, amount, row_number() over (order by booked_at, account, sequence),
    (select coalesce(sum(amount), 0) from payouts as p
     where p.account = e.account and method <> 'credit' and state <> 'canceled' and created_at <= e.booked_at),
    false, 0, '[]', 0
from entries as e where house = 'earnings';

update accounts set has_earned_credit = true where id in (select account from earned_credits);

-- Format 1 charged owners even for what the customer's other credit had repaid.
insert into accruals (id, account, owner, kind, amount, house, about, "grant", matures_at, booked_at)
select id || 'r', account, owner, 'chargeback', excess, 'revenue', payment, "grant", 0, strftime('%s', 'now') * 1000000
from (
    select a.id, a.account, a.owner, a."grant", s.id as payment,
        -a.charged_back - cast(a.earned * 1.0 * s.owed / (s.amount - s.own) as integer) as excess
    from source_sums as s join (
        select account, "grant", owner, max(id) as id, sum(amount) filter (where kind = 'charge') as earned,
            sum(amount) filter (where kind = 'chargeback') as charged_back
        from accruals where (account, "grant") in (select account, "grant" from payments where clawed_back > 0)
        group by account, "grant", owner
    ) as a on a.account = s.account and a."grant" = s."grant"
    where s.covered > s.own
) as charged where excess > 0;

-- It also left earned credit alone when its earnings were reversed, so that it could still be turned into cash.
insert into setbacks select distinct account, 'upgrade', false from earned_credits;
