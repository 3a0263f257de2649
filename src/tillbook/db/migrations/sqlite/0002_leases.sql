alter table accounts add column leased integer not null default 0;
alter table tallies add column leased integer not null default 0;
alter table holds add column admits_until integer;
create index holds_leases on holds (admits_until) where state = 'open' and admits_until is not null;

drop view tally_totals;
create view tally_totals as
    select series, period, '' as subject, 0 as shard, cast(sum(spent) as bigint) as spent,
        cast(sum(held) as bigint) as held, 0 as notified, 0 as refused_at, cast(sum(leased) as bigint) as leased
    from tallies group by series, period;

create table recalls (
    account text primary key,
    ends_at integer not null
);
create index recalls_by_end on recalls (ends_at);

create table former_terms (
    id       text primary key,
    subject  text not null,
    ended_at integer not null,
    markups  text,
    payee    text
);
create index former_terms_of_subject on former_terms (subject, ended_at);
create index reviews_of_doubtful_terms on reviews (charge_id) where kind = 'doubtful_terms';

-- Format 1 told a lease from other holds only by its description and its lifetime.
update holds set admits_until = placed_at + 10000000 where description = 'lease' and ttl = 910;

update accounts set leased = (
    select sum(amount) from holds where account = accounts.id and state = 'open' and admits_until is not null
) where id in (select account from holds where state = 'open' and admits_until is not null);

-- An open lease counts in the last window that began before it.
insert into tallies (series, period, subject, shard, spent, held, notified, refused_at, leased)
select series, period, subject, 0, 0, 0, 0, 0, sum(amount) from (
    select series, subject, amount, (
        select max(period) from tallies as t where t.series = c.series and period <= c.placed_at / 1000000
    ) as period
    from (
        select b.series, h.amount, h.placed_at,
            case b.per when 'user' then h."user" when 'key' then h.key_id when 'run' then h.run else '' end as subject
        from holds as h join budgets as b on b.account in ('', h.account)
        where h.state = 'open' and h.admits_until is not null and h.placed_at >= b.counts_from and b.run is null
            and (b."user" is null or b."user" = h."user") and (b.key is null or b.key = h.key_id)
            and (b.feature is null or b.feature = h.feature) and (b.model is null or b.model = h.model)
    ) as c
) as counted
where subject is not null and period is not null
group by series, period, subject
on conflict (series, period, subject, shard) do update set leased = excluded.leased;
