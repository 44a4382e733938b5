"""Looking at a trained model: where it errs, what its edges are, and what it looks at."""
