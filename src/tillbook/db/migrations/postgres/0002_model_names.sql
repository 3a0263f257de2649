alter table charges add column requested_model text;
