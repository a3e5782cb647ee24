"""Charts, and a campaign's report."""
