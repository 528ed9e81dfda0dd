"""Cases and predicted doses."""
