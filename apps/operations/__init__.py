"""Health, metrics, backups and checks of the store."""
