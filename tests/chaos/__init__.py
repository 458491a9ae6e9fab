"""The fault campaign, which docs/campaign.md describes."""
