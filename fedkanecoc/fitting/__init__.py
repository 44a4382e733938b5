"""What the server fits from sums alone: features, the closed form, step sizes, calibration."""
