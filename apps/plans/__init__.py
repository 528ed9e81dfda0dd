"""Plans and their beams."""
