"""Value estimates, their intervals, and running policies to check them."""
