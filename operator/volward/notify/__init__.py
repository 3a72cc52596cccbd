"""Messages, commit statuses and comments. A receiver that is slow or down delays no volume."""
