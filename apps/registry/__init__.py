"""Model versions and their life from trained to retired."""
