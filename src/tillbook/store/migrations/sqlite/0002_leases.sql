alter table accounts add column leased integer not null default 0;
