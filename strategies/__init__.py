"""The published strategies, a file each, and the server's side of Flower."""

# Each is a function from the settings to `Parts`, just as a user would write one.
STRATEGIES = {
    "fedavg": "strategies.fedopt:fedavg",
    "fedavgm": "strategies.fedopt:fedavg",
    "fedadam": "strategies.fedopt:fedadam",
    "fedyogi": "strategies.fedopt:fedyogi",
    "fedprox": "strategies.fedprox:fedprox",
    "scaffold": "strategies.scaffold:scaffold",
    "fedlc": "strategies.fedlc:fedlc",
    "moon": "strategies.moon:moon",
    "fednova": "strategies.fednova:fednova",
}
WITH_OWN_SETTINGS = ("fedlc", "moon")
