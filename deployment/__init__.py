"""A real federation: a script that sets one up on loopback, and the gate for its port."""
