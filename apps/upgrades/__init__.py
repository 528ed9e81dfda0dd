"""What an upgrade finds in the files that an earlier release read."""
