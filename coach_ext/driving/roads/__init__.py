"""Private. Towns, their maps, and routes through them."""
