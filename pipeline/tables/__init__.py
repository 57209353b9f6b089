"""Users' tables into prompts, and predictions back into tables."""
