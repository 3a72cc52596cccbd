"""A folder or a git revision, as files."""
