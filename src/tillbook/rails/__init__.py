"""One file for each outside service that moves money: its wire format in, our facts out."""
