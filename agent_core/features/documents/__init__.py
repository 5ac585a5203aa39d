"""Documents in a conversation: passages that come with a question, reading one, and adding one."""
