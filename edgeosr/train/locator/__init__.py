"""Training a class-agnostic locator from box labels."""
