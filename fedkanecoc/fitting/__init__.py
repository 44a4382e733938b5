"""What is fitted without gradients, from sums over rows: the filters, and the closed form."""
