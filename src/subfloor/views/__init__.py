"""Results as styled text. Views know nothing of terminals, and do no analysis."""
