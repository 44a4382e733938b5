"""What a person runs: the command, the ServerApp, the engines, presets and reports."""
