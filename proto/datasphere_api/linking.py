"""What both services must agree on when a caller links their SAP account."""

LINK_PATH = "/link/"
"""Below the frontend's public address. The invitation's state follows."""
CALLBACK_PATH = "/link/callback"

LINK_FACT, ENVIRONMENT_FACT = "link", "environment"
"""The keys in the ErrorInfo of SIGN_IN_REQUIRED."""
