"""Taking in large request bodies, so that one caller's bodies neither fill the memory nor hold up the others."""
