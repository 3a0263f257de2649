"""What providers say they served and billed: one file for each source, its format in and our types out."""
