alter table holds add column is_sent boolean not null default false;
