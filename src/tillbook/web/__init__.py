"""What the API, the proxy and the pages share."""
