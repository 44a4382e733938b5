"""What lies between an image and the bit bank."""
