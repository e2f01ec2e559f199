"""`beamchat serve`: OpenAI's API over HTTP, as one more front end on the scheduler."""
