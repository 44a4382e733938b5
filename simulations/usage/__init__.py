"""What people do with a trained model: predict, evaluate, explain."""
