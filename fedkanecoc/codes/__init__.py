"""Error-correcting output codes: a row of bits per class, and the way back."""
