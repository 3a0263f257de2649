alter table accounts add column has_ceilings boolean not null default false;

alter table holds
    add column region text,
    add column ceiling bigint,
    add column is_open_ended boolean not null default false;
create index holds_with_ceilings on holds (account) where state = 'open' and ceiling is not null;

alter table charges
    add column region text,
    add column reported_cost bigint,
    add column other_models json,
    add column unpriced json;
create index charges_unpriced on charges (cast(unpriced as text)) where unpriced is not null;
create index charges_other_models on charges (id) where other_models is not null;
create index charges_without_usage on charges (occurred_at) where coalesce(cast(usage as text), '{}') = '{}';
create index charges_hour_long_writes on charges (id)
    where cast(usage as text) || coalesce(cast(other_models as text), '') like '%cache_write_1h_tokens%';

create table stored_objects (
    account  text collate "C" not null,
    provider text collate "C" not null,
    id       text collate "C" not null,
    tokens   bigint,
    primary key (provider, id, account)
);
