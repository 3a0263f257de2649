-- This waits for the batches that older processes have under way.
lock table accounts in access exclusive mode;
