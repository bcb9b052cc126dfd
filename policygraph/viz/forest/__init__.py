"""The segment forest: one block per segment, linked to the segment that it continues into."""
