"""Space files: reading, checking and the configurations they describe."""
