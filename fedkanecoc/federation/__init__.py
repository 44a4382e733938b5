"""Clients, what a query is, and the federation through which an algorithm reaches clients."""
