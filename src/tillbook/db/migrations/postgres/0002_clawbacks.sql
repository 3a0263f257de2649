drop view payment_sums;

create view standing_disputes as
    select p.account, p."grant", d ->> 'state' as state,
        substr(d ->> 'id', 1, 9) = 'reversal-' as is_reversal,
        d ->> 'local_amount' is not null as has_amount,
        coalesce((d ->> 'may_be_refund')::boolean, false) as may_be_refund,
        case when d ->> 'currency' = p.currency then (d ->> 'local_amount')::bigint
            else p.local_amount + p.local_fee end as part
    from payments as p, json_array_elements(p.disputes) as d where d ->> 'state' in ('open', 'lost');

-- `elsewhere` and `disputed` are in minor units, with money that was reported twice counted once.
create view payment_sums as
    select *,
        (select coalesce(sum((draw ->> 1)::bigint), 0) from json_array_elements(taken) as draw) as covered,
        (select greatest(
            coalesce(sum(part) filter (where not is_reversal), 0)
                - least(refunded, coalesce(sum(part) filter (where may_be_refund and not is_reversal), 0)),
            coalesce(case when count(*) filter (where state = 'lost' and not is_reversal) > 0
                then sum(part) filter (where is_reversal and has_amount)
                else sum(part) filter (where is_reversal) end, 0))
         from standing_disputes as d where d.account = p.account and d."grant" = p."grant") as disputed
    from payments as p, lateral (
        select coalesce(sum((r ->> 'amount')::bigint), 0) as asked_here,
            coalesce(sum((r ->> 'local_amount')::bigint), 0) as refunded,
            coalesce(sum((r ->> 'local_amount')::bigint) filter (where r -> 'amount' is null), 0) as elsewhere
        from json_array_elements(refunds) as r where r ->> 'state' not in ('rejected', 'failed')
    ) as refund_sums;

create index payments_reversed on payments (account) where clawed_back > 0;

alter table accounts add column has_earned_credit boolean not null default false;

create table earned_credits (
    id           text collate "C" not null,
    account      text collate "C" not null,
    "grant"      bigint not null,
    amount       bigint not null,
    generation   bigint not null,
    cash_before  bigint not null,
    was_reversed boolean not null,
    clawed_back  bigint not null,
    taken        json not null,
    owed         bigint not null,
    primary key (account, "grant")
);
create index earned_credits_reversed on earned_credits (account) where was_reversed;

create table setbacks (
    account   text collate "C" not null,
    id        text collate "C" not null,
    is_booked boolean not null,
    primary key (account, id)
);
create index setbacks_unbooked on setbacks (account) where not is_booked;

create view accruals_by_generation as
    select a.owner, a.kind, a.house, a.amount, coalesce(c.generation, 0) as generation
    from accruals as a left join earned_credits as c on c.account = a.account and c."grant" = a."grant";

-- `own` is the part of a clawback that the source's own credit paid.
create view source_sums as
    select *,
        (select coalesce(sum((draw ->> 1)::bigint), 0) from json_array_elements(taken) as draw) as covered,
        (select coalesce(sum((draw ->> 1)::bigint), 0) from json_array_elements(taken) as draw
         where (draw ->> 0)::bigint = "grant") as own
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
select id || 'r', account, owner, 'chargeback', excess, 'revenue', payment, "grant", 'epoch', now()
from (
    select a.id, a.account, a.owner, a."grant", s.id as payment,
        -a.charged_back - div(a.earned * s.owed, s.amount - s.own) as excess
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
