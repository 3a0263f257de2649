"""The outside services that move money or quote its rates. Each module turns its service's wire format into facts."""
