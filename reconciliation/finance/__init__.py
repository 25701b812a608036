"""What finance reads and signs off: the statement, exports, closed months and their evidence."""
