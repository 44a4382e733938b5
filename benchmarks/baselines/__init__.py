"""What the product is timed against."""
