"""Background work, and the work that commands share with it. `schedule.py` says what runs when."""
