alter table charges add column markups text;
alter table charges add column refund_surplus integer;
