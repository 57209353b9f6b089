"""The three stages, each put together from the rooms below. Commands only parse arguments for them."""
