"""A group's conversation, as the model gets it."""
