"""Where clients come from: simulated shards, deployed nodes, and the Flower ClientApp."""
