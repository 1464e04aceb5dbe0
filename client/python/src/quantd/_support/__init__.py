"""Files, text, progress and helper processes: what the other parts all use."""
