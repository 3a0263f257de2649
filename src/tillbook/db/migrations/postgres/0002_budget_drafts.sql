alter table budgets add column draft text;
