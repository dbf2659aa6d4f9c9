"""How good a clustering is: by itself, against the truth, and against an earlier one."""
