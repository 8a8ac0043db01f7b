"""Sandboxes that are Docker containers. They share no file or socket with the host."""
