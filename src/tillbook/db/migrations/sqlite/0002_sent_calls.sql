alter table holds add column is_sent integer not null default 0;
alter table holds add column review_id text;
create index holds_in_incidents on holds (review_id, id) where review_id is not null;
create index reviews_of_incidents on reviews (length(about), about) where kind = 'expired_calls';
