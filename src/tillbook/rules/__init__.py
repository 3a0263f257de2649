"""Records, commands and the rules that join them. Pure: time and new ids arrive in the book."""
