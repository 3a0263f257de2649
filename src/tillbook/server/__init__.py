"""The HTTP server, which mounts the API, the proxy, the console and the portal."""
