"""The tool sets whose results are reported. Do not read them while tuning prompts."""
