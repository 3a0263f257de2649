alter table accounts add column leased bigint not null default 0;
