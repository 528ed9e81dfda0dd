"""Mail: the morning digest and alerts."""
