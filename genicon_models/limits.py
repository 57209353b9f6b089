"""The largest inputs accepted. Beyond them a request is refused at once."""

MAX_DEMOS = 256
MAX_POINTS = 4096
MAX_SAMPLES = 100_000
MAX_STEPS = 1000  # of a rollout
MAX_ROLLOUT_VALUES = 100_000_000  # steps × samples × points, for one question
MAX_TOKENS = 8192  # in a prompt of a network with a token for each point
