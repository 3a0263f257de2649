"""One module for each outside service that moves money or quotes its rates: its wire format in, our facts out."""
