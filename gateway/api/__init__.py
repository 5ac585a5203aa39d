"""What may be published: the OpenAI-compatible endpoint, and the webhooks."""
