"""Background work, one file for each job."""
