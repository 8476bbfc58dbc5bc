"""What a user declares: frozen pydantic models, and the small languages inside them."""
