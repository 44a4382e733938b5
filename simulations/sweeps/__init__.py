"""Many runs at once: planning the cells, running them, and summing them up."""
