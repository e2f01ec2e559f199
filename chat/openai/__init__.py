"""OpenAI's requests and replies, in one place for all that speak them."""
