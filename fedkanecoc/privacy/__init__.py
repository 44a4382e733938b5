"""What keeps a client's rows from the server: masks, rules on disclosure, and noise."""
