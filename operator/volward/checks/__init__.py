"""The audit and the lints of jobs. They judge, and plan nothing."""
