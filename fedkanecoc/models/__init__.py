"""KAN layers, the bit bank, the classifier around it, and its file."""
