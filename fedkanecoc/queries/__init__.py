"""All that a server can ask of a client. Each query stands beside its reply and its checks."""
