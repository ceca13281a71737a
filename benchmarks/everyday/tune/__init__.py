"""The tool sets on which prompts are tuned."""
