"""Where things run and where they are kept: Ray, the home, and the console."""
