"""An end-to-end demonstration on a rendered conveyor."""
