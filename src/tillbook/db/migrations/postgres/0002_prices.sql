alter table price_books add column actor text;
alter table price_books add column idempotency_key text;
alter table price_books add column digest bigint;
alter table price_books add column file json;
alter table price_books add column corrections bigint;
create index price_books_by_key on price_books (idempotency_key) where idempotency_key is not null;
