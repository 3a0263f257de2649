alter table accounts add column has_ceilings integer not null default 0;

alter table holds add column region text;
alter table holds add column ceiling integer;
alter table holds add column is_open_ended integer not null default 0;
create index holds_with_ceilings on holds (account) where state = 'open' and ceiling is not null;

alter table charges add column region text;
alter table charges add column reported_cost integer;
alter table charges add column other_models text;
alter table charges add column unpriced text;
create index charges_unpriced on charges (cast(unpriced as text)) where unpriced is not null;
create index charges_other_models on charges (id) where other_models is not null;
create index charges_without_usage on charges (occurred_at) where coalesce(cast(usage as text), '{}') = '{}';
create index charges_hour_long_writes on charges (id)
    where cast(usage as text) || coalesce(cast(other_models as text), '') like '%cache_write_1h_tokens%';

create table stored_objects (
    account  text not null,
    provider text not null,
    id       text not null,
    tokens   integer,
    primary key (provider, id, account)
) without rowid;
