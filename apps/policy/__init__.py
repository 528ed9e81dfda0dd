"""What each class of plan needs before it leaves the worklist, and when its treatment starts."""
