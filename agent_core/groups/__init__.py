"""What a group owns, and the ways by which data may leave or enter it."""
