"""What volward keeps in Nomad's Variables, and the migration of older formats."""
