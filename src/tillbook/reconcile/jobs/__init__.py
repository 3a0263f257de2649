"""Running a reconciliation. Calls are compared first, and then the totals show what the calls do not explain."""
