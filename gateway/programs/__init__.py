"""The commands by which people let programs in: API keys and webhooks."""
