alter table accounts add column booked_at integer;

create table clock (
    id integer primary key,
    at integer not null,
    trusted_since integer not null,
    boot text,
    uptime integer,
    doubted_since integer,
    jumped_from integer,
    probation_ends integer
);

-- The latest booking is the first mark, unless a wrong clock has put it in the future.
insert into clock (id, at, trusted_since)
select 1, e.booked_at, e.booked_at from accounts as a join entries as e on e.account = a.id and e.sequence = a.sequence
where e.booked_at <= strftime('%s', 'now') * 1000000 order by e.booked_at desc limit 1;

-- After a write has failed for lack of room, a row is written here and deleted, to see whether there is room again.
create table trial_writes (content text not null);
