alter table holds add column is_sent integer not null default 0;
