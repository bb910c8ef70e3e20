"""What the reproductions of the two papers share."""
