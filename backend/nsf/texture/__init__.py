"""The UV atlas and the baked texture."""
