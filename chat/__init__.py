"""Text in, text out: prompts, searches, the engine that runs them, and the front ends."""
