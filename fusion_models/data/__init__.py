"""From files of posts to a checked, grouped and split corpus. Nothing here imports torch."""
