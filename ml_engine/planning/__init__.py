"""What a planner asks of a patient: targets, goals, and how well a dose meets them."""
