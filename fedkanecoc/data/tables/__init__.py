"""Tables as clinics keep them: from files to cells, and from cells to float64 columns."""
