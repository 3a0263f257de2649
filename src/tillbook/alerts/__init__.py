"""Sending events, and dealing with what could not be delivered."""
