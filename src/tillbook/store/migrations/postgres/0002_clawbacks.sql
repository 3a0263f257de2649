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
