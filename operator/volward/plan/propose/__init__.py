"""What each file asks for: a volume's edit, its blockers and its first step."""
