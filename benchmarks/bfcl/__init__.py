"""Tool calls on the Berkeley Function Calling Leaderboard, from any OpenAI server."""
