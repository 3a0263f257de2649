alter table top_ups add column declines integer not null default 0;
