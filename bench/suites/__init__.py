"""Each module has `COMPARISONS`, a list to time side by side, or `report()`, or both."""
