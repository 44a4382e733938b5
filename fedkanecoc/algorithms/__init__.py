"""The ways to train a model: federated averaging, the closed form, centralized and local."""
