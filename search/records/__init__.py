"""What a study leaves on disk, and how to read it. Imports neither torch nor Ray."""
