alter table charges add column markups json;
alter table charges add column refund_surplus bigint;
