"""What a linac was asked to do, what it did, and how the two compare."""
