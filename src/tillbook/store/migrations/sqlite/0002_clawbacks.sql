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
